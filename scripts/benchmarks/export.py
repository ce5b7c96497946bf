"""The masks of an export under ONNX Runtime alone, from raw frames, against those of `predict`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import Figure
from benchmarks._student import student
from monai_surg.inference import export_run, load_predictor
from monai_surg.inference.runtimes import import_onnxruntime

FRAMES_A_SET = 10


def measure(data: Path, scratch: Path, run: Path | None = None) -> Iterator[Figure]:
    run = run or student(data, scratch)
    export_run(run, scratch / "export")
    session = import_onnxruntime().InferenceSession(scratch / "export" / "models" / "model.onnx")
    predictor, overlaps = load_predictor(run, device="cpu"), {}
    for folder in (data / "endoscapes" / "val_seg", data / "cholecseg8k" / "images"):
        paths = sorted(folder.rglob("*.jpg"))
        for path in paths[:: len(paths) // FRAMES_A_SET][:FRAMES_A_SET]:
            frame = np.array(Image.open(path).convert("RGB")).transpose(2, 0, 1)
            theirs = session.run(["mask"], {"image": frame[None].astype(np.float32) / 255})[0][0]
            ours = predictor(frame).mask()
            for value, name in enumerate(predictor.spec.classes, 1):
                if either := np.sum((ours == value) | (theirs == value)):
                    overlaps.setdefault(name, []).append((np.sum((ours == value) & (theirs == value)), either))
    for name, found in overlaps.items():
        both, either = np.array(found).T
        label = f"IoU of {name} in {len(found)} frames (pooled {both.sum() / either.sum():.3f}), mean"
        yield Figure(label, np.mean(both / either), at_least=0.98)
