"""A run as a bundle to share and deploy, with ONNX and TorchScript models."""

import io
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_surg.errors import UserError
from monai_surg.files import atomic, require_vacant
from monai_surg.inference.onnx_model import TOLERANCE, probe_frames, to_onnx
from monai_surg.inference.runs.run import open_run
from monai_surg.inference.runs.writer import save_run
from monai_surg.inference.runtimes import import_onnxruntime

_CARD = """
## Exported models

`models/model.onnx` and `models/model.ts` (TorchScript) take `image`: float32 RGB in 0..1, (N, 3, H, W), for any N,
H and W. They resize and normalise it, and return `pred`: (N, classes + 1, H, W) probabilities, the background first.
Crop any black border away first. The threshold and hole filling under `monai_surg.model` in
`configs/metadata.json` are the caller's to apply.
"""


class _AnySize(nn.Module):
    def __init__(self, network: nn.Module, size: tuple[int, int]) -> None:
        super().__init__()
        self.network = network
        self.size = size

    def forward(self, image: Tensor) -> Tensor:
        small = functional.interpolate(image, self.size, mode="bilinear", antialias=True)
        return functional.interpolate(self.network(small).softmax(1), image.shape[2:], mode="bilinear")


def export_run(source: str | Path, out: str | Path, *, trust: bool = False) -> dict[str, dict[str, float]]:
    """Write a run's shareable files and its two converted models in `out`, unless one differs from the eager network.

    Returns:
        For each model file, its largest difference in probability and the share of mask pixels that agree.
    """
    out = Path(out)
    require_vacant(out)
    run = open_run(source)
    network = run.network(trust=trust)
    eager = _AnySize(network, run.spec.size).eval()
    height, width = run.spec.size
    batches = [probe_frames(1, (height, width)), probe_frames(3, (2 * height + 1, 3 * width - 2))]
    images = [torch.from_numpy(pixels) / 255 for pixels in batches]
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            files = {"model.onnx": to_onnx(network, run.spec.size).SerializeToString()}
            files["model.ts"] = _to_torchscript(eager, images[0])
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0]
            raise UserError(f"{source} cannot be converted ({cause}). Share the run without private/.") from error
        session = import_onnxruntime().InferenceSession(files["model.onnx"], providers=["CPUExecutionProvider"])
        script = torch.jit.load(io.BytesIO(files["model.ts"]))
        expected = [eager(image).numpy() for image in images]
        checks = {
            "model.onnx": _compare(lambda image: session.run(None, {"image": image.numpy()})[0], images, expected),
            "model.ts": _compare(lambda image: script(image).numpy(), images, expected),
        }
    for name, check in checks.items():
        if not check["largest_difference"] <= TOLERANCE:
            raise UserError(
                f"{source} as {name} differs from its eager network by {check['largest_difference']:.2g} in "
                "probability, so nothing was written. Share the run without private/."
            )
    for name, content in files.items():
        with atomic(out / "models" / name) as scratch:
            scratch.write_bytes(content)
    save_run(out, network, run.network_config, run.spec, run.training)  # written anew, so no stray file comes along
    with (out / "docs" / "README.md").open("a", encoding="utf-8") as card:
        card.write(_CARD)
    return checks


def _to_torchscript(model: nn.Module, image: Tensor) -> bytes:
    traced, clean = io.BytesIO(), io.BytesIO()
    torch.jit.save(torch.jit.trace(model, image, check_trace=False), traced)
    with zipfile.ZipFile(traced) as source, zipfile.ZipFile(clean, "w") as target:
        for name in source.namelist():
            if not name.endswith(".debug_pkl"):  # stack traces, with the paths of this installation
                target.writestr(zipfile.ZipInfo(name), source.read(name))
    return clean.getvalue()


def _compare(
    model: Callable[[Tensor], np.ndarray], images: list[Tensor], expected: list[np.ndarray]
) -> dict[str, float]:
    pairs = list(zip(map(model, images), expected, strict=True))
    same = np.concatenate([(found.argmax(1) == wanted.argmax(1)).ravel() for found, wanted in pairs])
    largest = np.max([np.abs(found - wanted).max() for found, wanted in pairs])
    return {"largest_difference": float(largest), "mask_agreement": float(same.mean())}
