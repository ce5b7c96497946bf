"""A network as an ONNX model, and the graphs that runtimes make of it.

The model takes "resized", (N, 3, h, w) in 0..1. It gives "scores", the (N, classes + 1, h, w) probabilities, and where
the network has them "features" and each view's own probabilities. An export wraps this graph in others.
"""

import base64
import io
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError, Message
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from monai_surg.data.synthetic import draw_scene
from monai_surg.errors import UserError
from monai_surg.inference.runtimes import import_onnxruntime
from monai_surg.networks.features import each_view_and_features

GRAPH_VERSION = 2
INPUT, SCORES, FEATURES = "resized", "scores", "features"

_VIEWS = ("first_view", "second_view")
_SAMPLE = "monai_surg.sample.1"
_OPSET = 18
_exporting = threading.Lock()  # the exporter keeps its state in globals


class _Outputs(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.by_name(image).values())

    def by_name(self, image: Tensor) -> dict[str, Tensor]:
        logits, features = each_view_and_features(self.network, image)
        outputs = dict(zip((SCORES, *_VIEWS), map(_softmax, logits), strict=False))
        return {**outputs, FEATURES: features} if features.shape[1] else outputs


def _softmax(logits: Tensor) -> Tensor:
    """Spelled out, since ONNX Runtime's Softmax transposes twice for any axis but the last."""
    powers = (logits - logits.amax(1, keepdim=True)).exp()
    return powers / powers.sum(1, keepdim=True)


class _ResizeByMatrices(TorchFunctionMode):
    """Trace the resize of a transformer's position embedding as two products: the exporter cannot antialias."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not (func is functional.interpolate and kwargs["mode"] == "bicubic" and kwargs["antialias"]):
            return func(*args, **kwargs)
        sides = zip(map(int, args[0].shape[2:]), map(int, kwargs["size"]), strict=True)
        resized = (func(torch.eye(old)[None, None], (new, old), mode="bicubic", antialias=True) for old, new in sides)
        rows, columns = (torch.from_numpy(matrix[0, 0].numpy()) for matrix in resized)  # constants to the tracer
        return rows @ args[0] @ columns.T


def probe_frames(count: int, size: tuple[int, int]) -> np.ndarray:
    """Return (`count`, 3, h, w) uint8 drawn frames, the same every time, on which runtimes are compared."""
    return np.stack([draw_scene(patient, 1.0, size)[0] for patient in range(count)])


def convert(
    module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str], free_axes: Mapping[str, dict[int, str]]
) -> onnx.ModelProto:
    """Convert a module by running it on `inputs`. `free_axes` names the axes whose length may differ later."""
    file = io.BytesIO()
    with _exporting, warnings.catch_warnings(), torch.no_grad(), _ResizeByMatrices():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=free_axes,
            opset_version=_OPSET,
            dynamo=False,  # several times quicker to convert, which a first `predict` waits for
        )
    model = onnx.load_from_string(file.getvalue())
    for node in _parts(model):
        if isinstance(node, onnx.NodeProto):
            node.ClearField("doc_string")  # where the exporter can leave stack traces, and so paths
    return model


def to_onnx(network: nn.Module, size: tuple[int, int]) -> onnx.ModelProto:
    """Convert a network that is on the CPU and takes frames of `size`. The model keeps a sample of its answer."""
    module, image = _Outputs(network).eval(), torch.from_numpy(probe_frames(1, size)) / 255
    with torch.no_grad():
        expected = module.by_name(image)
    model = convert(module, {INPUT: image}, list(expected), {INPUT: {0: "batch"}})
    sample = _sample(expected[SCORES].numpy()).astype("<f4")
    helper.set_model_props(model, {_SAMPLE: base64.b64encode(sample.tobytes()).decode()})
    return model


def read_onnx(path: Path) -> onnx.ModelProto | None:
    """Read a model that `to_onnx` made, or return None for another tool's. It may name no file and no custom code."""
    try:
        model = onnx.load_from_string(path.read_bytes())
    except DecodeError as error:
        raise UserError(f"{path} is not an ONNX model. Copy or export it again.") from error
    if not any(entry.key == _SAMPLE for entry in model.metadata_props):
        return None
    if any(map(_reaches_outside, _parts(model))):
        raise UserError(f"{path} refers to other files or to custom operators, as no export does. Export it again.")
    return model


def difference_from_sample(model: onnx.ModelProto, scores: np.ndarray) -> float:
    """How far the probabilities for the first of `probe_frames` are from those that the eager network gave."""
    stored = next(entry.value for entry in model.metadata_props if entry.key == _SAMPLE)
    expected, found = np.frombuffer(base64.b64decode(stored), "<f4"), _sample(scores)
    return float(np.abs(found - expected).max()) if found.shape == expected.shape else np.inf


def count_views(model: onnx.ModelProto) -> int:
    """How many views of a frame the model can run apart."""
    return 1 + (_VIEWS[1] in _values(model))


def network_graph(model: onnx.ModelProto, shape: Sequence[int | str], view: int | None = None) -> onnx.ModelProto:
    """Cut out the network, or one of its views, for inputs of `shape`. Only the first view has features."""
    outputs = [SCORES if view is None or count_views(model) == 1 else _VIEWS[view]]
    outputs += [FEATURES] if FEATURES in _values(model) and not view else []
    weights = {tensor.name for tensor in model.graph.initializer}
    needed = set(outputs)
    nodes: list[onnx.NodeProto] = []
    for node in reversed(model.graph.node):
        if INPUT not in node.output and needed.intersection(node.output):
            nodes.insert(0, node)
            needed.update(node.input)
            if node.op_type in ("If", "Loop"):
                needed.update(name for part in _parts(node) if isinstance(part, onnx.NodeProto) for name in part.input)
    # The second view reads the weights that it shares through Identity nodes, which would hide them from `quantise`.
    shared = {node.output[0]: node.input[0] for node in nodes if node.op_type == "Identity" and {*node.input} & weights}
    cut = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    cut.graph.name = model.graph.name
    cut.graph.node.extend(node for node in nodes if node.output[0] not in shared)
    for node in cut.graph.node:
        node.input[:] = [shared.get(name, name) for name in node.input]
    cut.graph.input.append(helper.make_tensor_value_info(INPUT, onnx.TensorProto.FLOAT, shape))
    cut.graph.output.extend(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs)
    for tensor in model.graph.initializer:
        if tensor.name in needed:
            cut.graph.initializer.add().CopyFrom(tensor)
    return cut


def quantise(model: onnx.ModelProto) -> None:
    """Make the products with weights int8, in place. A transformer spends its time in those, and a CNN has none.

    This is the graph of `onnxruntime.quantization.quantize_dynamic`, by channel. That function takes seconds, and
    sets up the root logger.
    """
    graph = model.graph
    matrices = {tensor.name for tensor in graph.initializer if len(tensor.dims) == 2}
    for node in graph.node:
        matrices -= set(node.input[:1] if node.op_type == "MatMul" else node.input)
    for tensor in [tensor for tensor in graph.initializer if tensor.name in matrices]:
        name, weights = tensor.name, numpy_helper.to_array(tensor)
        scale = np.maximum(np.abs(weights).max(0), 1e-12) / _largest_weight()
        tensor.CopyFrom(numpy_helper.from_array(np.rint(weights / scale).astype(np.int8), f"{name}/int8"))
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}/scale"))
        graph.initializer.append(numpy_helper.from_array(np.zeros_like(scale, np.int8), f"{name}/zero"))
    nodes = [new for node in graph.node for new in (_integer_product(node) if matrices & {*node.input} else [node])]
    graph.ClearField("node")
    graph.node.extend(nodes)


def to_float16(model: onnx.ModelProto) -> None:
    """Make a model compute in float16, in place. Its input and outputs stay float32."""
    import_onnxruntime()
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model.CopyFrom(convert_float_to_float16(model, keep_io_types=True))


@cache
def _largest_weight() -> int:
    """127, or 63 on a CPU without VNNI. That adds two 8-bit products in 16 bits, which larger weights saturate."""
    factors = {"values": np.full((16, 64), 255, np.uint8), "weights": np.full((64, 16), 127, np.int8)}
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", list(factors), ["sums"])],
        "saturation",
        [helper.make_tensor_value_info("values", onnx.TensorProto.UINT8, None)],
        [helper.make_tensor_value_info("sums", onnx.TensorProto.INT32, None)],
        [numpy_helper.from_array(factors.pop("weights"), "weights")],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", _OPSET)])
    session = import_onnxruntime().InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return 127 if (session.run(None, factors)[0] == 64 * 255 * 127).all() else 63


def _integer_product(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    (values, w), (out,) = node.input, node.output
    return [
        helper.make_node("DynamicQuantizeLinear", [values], [f"{out}/uint8", f"{out}/scale", f"{out}/zero"]),
        helper.make_node("MatMulInteger", [f"{out}/uint8", f"{w}/int8", f"{out}/zero", f"{w}/zero"], [f"{out}/sums"]),
        helper.make_node("Cast", [f"{out}/sums"], [f"{out}/floats"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Mul", [f"{out}/scale", f"{w}/scale"], [f"{out}/scales"]),
        helper.make_node("Mul", [f"{out}/floats", f"{out}/scales"], [out]),
    ]


def _sample(scores: np.ndarray) -> np.ndarray:
    return scores[..., ::3, ::3].ravel()


def _values(model: onnx.ModelProto) -> set[str]:
    return {name for node in model.graph.node for name in node.output}


def _parts(message: Message) -> Iterator[Message]:
    """Yield a message and all that it holds, down to the tensors."""
    yield message
    for field, value in () if isinstance(message, onnx.TensorProto) else message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from _parts(child)


def _reaches_outside(part: Message) -> bool:
    if isinstance(part, onnx.TensorProto):
        return part.data_location == onnx.TensorProto.EXTERNAL
    return isinstance(part, onnx.NodeProto) and part.domain not in ("", "ai.onnx")
