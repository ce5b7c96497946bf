"""A run as a bundle to share and deploy, with ONNX and TorchScript models that take raw frames."""

import io
import json
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from monai_surg.data.catalogue import BACKGROUND
from monai_surg.errors import UserError
from monai_surg.files import atomic, require_vacant
from monai_surg.inference.onnx_model import INPUT, SCORES, convert, probe_frames, to_onnx
from monai_surg.inference.runs.raw_frames import CropToField, PasteIntoFrame
from monai_surg.inference.runs.run import open_run
from monai_surg.inference.runs.writer import save_run
from monai_surg.inference.runtimes import import_onnxruntime
from monai_surg.inference.spec import ModelSpec

_TOLERANCE = 0.02  # in probability. Another order of sums rounds a few of the network's input pixels the other way
_FRAME_AXES = {0: "batch", 2: "height", 3: "width"}


class _WholeModel(nn.Module):
    def __init__(self, network: nn.Module, spec: ModelSpec, example: Tensor) -> None:
        super().__init__()
        self.crop, self.network, self.paste = CropToField(spec.size, example[0]), network, PasteIntoFrame(spec)

    def forward(self, image: Tensor) -> Tensor:
        small, field = self.crop(image)
        return self.paste.probabilities(image, field, self.network(small).softmax(1))


def export_run(source: str | Path, out: str | Path, *, trust: bool = False) -> dict[str, dict[str, float]]:
    """Write a run's shareable files and its two converted models in `out`, unless one differs from the eager network.

    Returns:
        For each model file, its largest difference in probability and the share of mask pixels that agree.
    """
    out = Path(out)
    require_vacant(out)
    run = open_run(source)
    config, network = run.network_config, run.network(trust=trust)
    images = [_bordered_frames(1, 150, 20), _bordered_frames(3, 241, 33)]
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        eager = _WholeModel(network, run.spec, images[0]).eval()
        try:
            files = {"model.onnx": _to_onnx(eager, run.spec, images[0]), "model.ts": _to_torchscript(eager, images[0])}
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0]
            raise UserError(f"{source} cannot be converted ({cause}). Share the run without private/.") from error
        session = import_onnxruntime().InferenceSession(files["model.onnx"], providers=["CPUExecutionProvider"])
        script = torch.jit.load(io.BytesIO(files["model.ts"]))
        expected = [eager(image).numpy() for image in images]
        checks = {
            "model.onnx": _compare([session.run(["pred"], {"image": image.numpy()})[0] for image in images], expected),
            "model.ts": _compare([script(image).numpy() for image in images], expected),
        }
    for name, check in checks.items():
        if not check["largest_difference"] <= _TOLERANCE:
            raise UserError(
                f"{source} as {name} differs from its eager network by {check['largest_difference']:.2g} in "
                "probability, so nothing was written. Share the run without private/."
            )
    for name, content in files.items():
        with atomic(out / "models" / name) as scratch:
            scratch.write_bytes(content)
    save_run(out, network, config, run.spec, run.training, exported=True)  # written anew: no stray file comes along
    return checks


def _bordered_frames(count: int, side: int, border: int) -> Tensor:
    """Drawn frames between straight borders. Rounding moves a fitted circle a little, and so the pixels on its rim."""
    return nn.functional.pad(torch.from_numpy(probe_frames(count, (side, side - 20))) / 255, (border, 2 * border))


def _to_onnx(whole: _WholeModel, spec: ModelSpec, image: Tensor) -> bytes:
    """Join three graphs. The middle one is the run's own conversion, so an export predicts exactly as its run does."""
    model, (small, field) = to_onnx(whole.network, spec.size), whole.crop(image)
    before = convert(whole.crop, {"image": image}, [INPUT, "field"], {"image": _FRAME_AXES})
    inputs = {"image": image, "field": field, SCORES: whole.network(small)}
    axes = {"image": _FRAME_AXES, "field": {0: "batch"}, SCORES: {0: "batch"}}
    after = convert(whole.paste, inputs, ["pred", "mask"], axes)
    for part, prefix in ((before, "crop/"), (after, "paste/")):
        _add_prefix(part.graph, prefix, kept={*inputs, INPUT, "pred", "mask"})
        model.graph.initializer.extend(part.graph.initializer)
    nodes = [*before.graph.node, *model.graph.node, *after.graph.node]
    for name in ("node", "input", "output"):
        model.graph.ClearField(name)
    model.graph.node.extend(nodes)
    describe, floats = onnx.helper.make_tensor_value_info, onnx.TensorProto.FLOAT
    model.graph.input.append(describe("image", floats, ["batch", 3, "height", "width"]))
    model.graph.output.append(describe("pred", floats, ["batch", len(spec.classes) + 1, "height", "width"]))
    model.graph.output.append(describe("mask", onnx.TensorProto.UINT8, ["batch", "height", "width"]))
    model.metadata_props.add(key="classes", value=json.dumps([BACKGROUND, *spec.classes]))
    return model.SerializeToString()


def _add_prefix(graph: onnx.GraphProto, prefix: str, kept: set[str]) -> None:
    """Rename all in a graph and its loops but `kept`. `onnx.compose` cannot join graphs that share an input."""

    def rename(name: str) -> str:
        return name if not name or name in kept else prefix + name

    for entry in (*graph.node, *graph.initializer, *graph.input, *graph.output, *graph.value_info):
        entry.name = rename(entry.name)
    for node in graph.node:
        node.input[:], node.output[:] = [*map(rename, node.input)], [*map(rename, node.output)]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _add_prefix(attribute.g, prefix, kept)


def _to_torchscript(model: nn.Module, image: Tensor) -> bytes:
    traced, clean = io.BytesIO(), io.BytesIO()
    torch.jit.save(torch.jit.trace(model, image, check_trace=False), traced)
    with zipfile.ZipFile(traced) as source, zipfile.ZipFile(clean, "w") as target:
        for name in source.namelist():
            if not name.endswith(".debug_pkl"):  # stack traces, with the paths of this installation
                target.writestr(zipfile.ZipInfo(name), source.read(name))
    return clean.getvalue()


def _compare(found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> dict[str, float]:
    pairs = list(zip(found, expected, strict=True))
    same = np.concatenate([(ours.argmax(1) == wanted.argmax(1)).ravel() for ours, wanted in pairs])
    largest = np.max([np.abs(ours - wanted).max() for ours, wanted in pairs])
    return {"largest_difference": float(largest), "mask_agreement": float(same.mean())}
