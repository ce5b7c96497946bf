"""The real-time model that the video benchmarks use."""

import os
from pathlib import Path

from monai_surg.engines import train

CLASSES = "liver,gallbladder,fat"
STEPS = 200


def student(data: Path, scratch: Path) -> Path:
    """The run that MONAI_SURG_STUDENT names, or else a student's network, trained just enough for lifelike masks."""
    if given := os.environ.get("MONAI_SURG_STUDENT"):
        return Path(given)
    return train(
        "surgical_anatomy",
        dataset_dir=data / "cholecseg8k",
        output_dir=scratch / "student",
        classes=CLASSES,
        method="supervised",
        max_steps=STEPS,
        val_interval=1,
        decoder_width=24,
        **{"recipe#real_time": True},
    ).folder
