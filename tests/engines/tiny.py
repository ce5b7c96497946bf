"""Settings with which each bundle trains in about a second, with no download."""

import signal
from typing import ClassVar

import torch

TINY = {
    "liver_mean_teacher": {"widths": [4, 8, 8], "height": 32, "batch_size": 4, "unlabelled_share": 0.5},
    "critical_structures": {"weights": "none", "height": 64, "width": 64, "batch_size": 2},
    "surgical_anatomy": {
        "encoder": "test_vit",
        "weights": "none",
        "height": 32,
        "passes": 0,
        "confidence": 0.3,
        "teacher_frames": 1,
    },
}


def tiny(bundle, dataset, out, **settings):
    basics = {"quick": True, "dataset_dir": dataset, "output_dir": out, "max_steps": 6, "val_interval": 0.5}
    return {"bundle": bundle, **basics, "device": "cpu", "precision": "float32", **TINY[bundle], **settings}


def weights(folder):
    return torch.load(folder / "models" / "model.pt", weights_only=True)


def assert_same_weights(first, second):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


def terminate_after(steps):
    calls = iter(range(1, 10**6))
    return lambda _: next(calls) == steps and signal.raise_signal(signal.SIGTERM)


class CountsFrames:
    """A training method that notes each batch's images and labels."""

    seen: ClassVar = []

    def __call__(self, batch, student, forward, progress):
        self.seen.append((len(batch["image"]), len(batch["label"])))
        return {"loss": forward(student, batch["image"]).mean()}
