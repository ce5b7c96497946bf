"""The real-time model that the video benchmarks use."""

import os
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.nn import functional

from monai_surg.data.framing import frame_for_network
from monai_surg.data.images import read_image, read_values
from monai_surg.files import read_json
from monai_surg.inference import ModelSpec
from monai_surg.inference.run_writer import save_run
from monai_surg.networks.encoder_decoder import EncoderDecoder
from monai_surg.networks.weights import load_encoder, read_weights

SPEC = ModelSpec(("liver", "gallbladder", "fat", "grasper"), (160, 288))
STEPS = 80


def student(data: Path, scratch: Path) -> Path:
    """The run that MONAI_SURG_STUDENT names, or else a student's network, trained just enough for lifelike masks."""
    if given := os.environ.get("MONAI_SURG_STUDENT"):
        return Path(given)
    torch.manual_seed(0)
    images, labels = _frames(data / "cholecseg8k")
    config = {"encoder": "mobilenetv3_large_100", "out_channels": len(SPEC.classes) + 1, "size": SPEC.size}
    network = EncoderDecoder(**config).to(memory_format=torch.channels_last)
    weights = "timm/mobilenetv3_large_100.ra_in1k"
    load_encoder(network.encoder, read_weights(weights), weights)
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=STEPS, pct_start=0.1)
    for batch in torch.randint(len(images), (STEPS, 4)):
        optimiser.zero_grad()
        functional.cross_entropy(network(images[batch] / 255), labels[batch].long()).backward()
        optimiser.step()
        schedule.step()
    target = f"{EncoderDecoder.__module__}.EncoderDecoder"
    save_run(scratch / "student", network, {"_target_": target, **config}, SPEC, {})
    return scratch / "student"


def _frames(root: Path) -> tuple[torch.Tensor, torch.Tensor]:
    table, values = np.zeros(256, np.uint8), read_json(root / "classes.json")
    table[[values[name] for name in SPEC.classes]] = range(1, len(SPEC.classes) + 1)
    patients = read_json(root / "split.json")["train"]
    images, labels = [], []
    for path in [path for patient in patients for path in sorted((root / "images" / patient).glob("*.jpg"))][::3]:
        framed = frame_for_network(read_image(path), SPEC.size)
        mask = table[read_values(root / "masks" / path.parent.name / f"{path.stem}.png")]
        images.append(framed.pixels)
        labels.append(cv2.resize(framed.box.crop(mask), SPEC.size[::-1], interpolation=cv2.INTER_NEAREST_EXACT))
    return torch.from_numpy(np.stack(images)), torch.from_numpy(np.stack(labels))
