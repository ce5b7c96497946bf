"""A network as an ONNX model that resizes for itself and carries a sample of the eager network's answer.

image (N, 3, H, W), 0..1 -> resize -> network -> softmax -> resize back -> pred (N, classes + 1, H, W)
"""

import base64
import io
import threading
import warnings
from collections.abc import Iterator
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
from monai_surg.inference.runtimes import Runtime, TorchRuntime, scores_and_features

#: How far a runtime's probabilities may be from the eager network's. Masks can then differ only at ties this close.
TOLERANCE = 1e-3

_SAMPLE = "monai_surg.sample.1"
_INNER_INPUT, _INNER_OUTPUT = "resized", "scores"
_OUTER = "frame/"
_OPSET = 18  # the first with an antialiased Resize
_exporting = threading.Lock()  # the exporter keeps its state in globals


class _Scores(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> Tensor:
        logits = self.network(image)
        # Spelled out, since ONNX Runtime's Softmax transposes twice for any axis but the last.
        powers = (logits - logits.amax(1, keepdim=True)).exp()
        return powers / powers.sum(1, keepdim=True)


class _ResizeByMatrices(TorchFunctionMode):
    """Trace the resize of a transformer's position embedding as two products.

    It is bicubic and antialiased, which the exporter cannot write and OpenVINO would not antialias.
    """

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


def to_onnx(network: nn.Module, size: tuple[int, int]) -> onnx.ModelProto:
    """Convert a network that is on the CPU, in evaluation mode, and takes frames of `size`."""
    pixels, file = probe_frames(1, size), io.BytesIO()
    with _exporting, warnings.catch_warnings(), torch.no_grad(), _ResizeByMatrices():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _Scores(network).eval(),
            (torch.from_numpy(pixels) / 255,),
            file,  # type: ignore[arg-type]
            input_names=[_INNER_INPUT],
            output_names=[_INNER_OUTPUT],
            dynamic_axes={_INNER_INPUT: {0: "batch"}},
            opset_version=_OPSET,
            dynamo=False,  # several times quicker to convert, which a first `predict` waits for
        )
    model = onnx.load_from_string(file.getvalue())
    for node in model.graph.node:
        node.ClearField("doc_string")  # where the exporter can leave stack traces, and so paths
    expected = TorchRuntime(network)(pixels)[0]
    _add_resizing(model.graph, size, expected.shape[1])
    helper.set_model_props(model, {_SAMPLE: base64.b64encode(_sample(expected).astype("<f4").tobytes()).decode()})
    return model


def read_onnx(path: Path) -> onnx.ModelProto | None:
    """Read a model that `to_onnx` made, or return None for another tool's. It may name no file and no custom code."""
    try:
        model = onnx.load_from_string(path.read_bytes())
    except DecodeError as error:
        raise UserError(f"{path} is not an ONNX model. Copy or export it again.") from error
    if not any(entry.key == _SAMPLE for entry in model.metadata_props):
        return None
    if any(_reaches_outside(model)):
        raise UserError(f"{path} refers to other files or to custom operators, as no export does. Export it again.")
    return model


def inner_graph(model: onnx.ModelProto, size: tuple[int, int]) -> bytes:
    """Serialise the part between the two resizes, for one frame. The predictor resizes, and fixed shapes are faster."""
    inner = onnx.ModelProto()
    inner.CopyFrom(model)
    for entries in (inner.graph.node, inner.graph.initializer):
        for position in reversed([at for at, entry in enumerate(entries) if entry.name.startswith(_OUTER)]):
            del entries[position]
    inner.graph.input[0].CopyFrom(_floats(_INNER_INPUT, [1, 3, *size]))
    inner.graph.output[0].CopyFrom(_floats(_INNER_OUTPUT, None))
    return inner.SerializeToString()


def agrees(runtime: Runtime, model: onnx.ModelProto, size: tuple[int, int]) -> bool:
    """Whether a runtime repeats the answer that the eager network gave when the model was made."""
    stored = next(entry.value for entry in model.metadata_props if entry.key == _SAMPLE)
    expected, found = (
        np.frombuffer(base64.b64decode(stored), "<f4"),
        _sample(scores_and_features(runtime, probe_frames(1, size))[0]),
    )
    return found.shape == expected.shape and bool(np.abs(found - expected).max() <= TOLERANCE)


def _sample(scores: np.ndarray) -> np.ndarray:
    return scores[..., ::3, ::3].ravel()


def _floats(name: str, shape: list[int | str] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


def _add_resizing(graph: onnx.GraphProto, size: tuple[int, int], channels: int) -> None:
    small, large = f"{_OUTER}network_size", f"{_OUTER}size"
    linear = {"mode": "linear", "axes": [2, 3]}
    shrink = {"antialias": 1, "exclude_outside": 1, **linear}
    graph.initializer.append(numpy_helper.from_array(np.array(size, np.int64), small))
    graph.node.insert(0, helper.make_node("Resize", ["image", "", "", small], [_INNER_INPUT], f"{_OUTER}in", **shrink))  # type: ignore[arg-type]
    graph.node.append(helper.make_node("Shape", ["image"], [large], f"{_OUTER}shape", start=2))
    graph.node.append(helper.make_node("Resize", [_INNER_OUTPUT, "", "", large], ["pred"], f"{_OUTER}out", **linear))  # type: ignore[arg-type]
    graph.input[0].CopyFrom(_floats("image", ["batch", 3, "height", "width"]))
    graph.output[0].CopyFrom(_floats("pred", ["batch", channels, "height", "width"]))


def _reaches_outside(message: Message) -> Iterator[bool]:
    if isinstance(message, onnx.TensorProto):
        yield message.data_location == onnx.TensorProto.EXTERNAL
        return
    if isinstance(message, onnx.NodeProto):
        yield message.domain not in ("", "ai.onnx")
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from _reaches_outside(child)
