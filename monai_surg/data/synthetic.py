"""Drawn scenes that look a little like surgery, for the demo and the tests."""

from pathlib import Path

import cv2
import numpy as np

from monai_surg.files import write_json
from monai_surg.media.images import write_image

CLASSES = {"background": 0, "liver": 1, "gallbladder": 2, "cystic_duct": 3, "cystic_artery": 4}
_COLOURS = np.array([(205, 150, 105), (120, 42, 48), (140, 165, 135), (228, 215, 175), (205, 45, 55)], np.float32)


def draw_scene(patient: int, seconds: float, size: tuple[int, int] = (180, 320)) -> tuple[np.ndarray, np.ndarray]:
    """Return a (3, H, W) frame and its (H, W) labels. Each patient differs, and the view drifts with time."""
    rng = np.random.default_rng(patient)
    height, width = size
    y, x = np.mgrid[:height, :width].astype(np.float32)
    y, x = (y - height / 2) / height, (x - width / 2) / height
    phase = rng.uniform(0, 2 * np.pi, 6)
    angle = 0.35 * np.sin(0.4 * seconds + phase[0])
    u = x * np.cos(angle) - y * np.sin(angle) + 0.2 * np.sin(0.7 * seconds + phase[1])
    v = x * np.sin(angle) + y * np.cos(angle) + 0.1 * np.sin(0.9 * seconds + phase[2])

    labels = np.zeros(size, np.uint8)
    labels[v < rng.uniform(-0.12, 0.02) + 0.08 * np.sin(4 * u + phase[3]) - 0.3 * u] = 1
    labels[(np.abs(u - 0.5 * v - 0.04 * np.sin(9 * v + phase[4])) < 0.04) & (v > 0) & (v < 0.36)] = 3
    labels[(np.abs(u - 1.3 * v - 0.09) < 0.035) & (v > -0.05) & (v < 0.24)] = 4
    labels[(u / rng.uniform(0.13, 0.18)) ** 2 + ((v + 0.14) / 0.2) ** 2 < 1] = 2

    colours = cv2.blur((_COLOURS * rng.uniform(0.88, 1.12, _COLOURS.shape))[labels], (3, 3))
    texture = 1 + 0.07 * np.sin(31 * u + 3 * np.sin(17 * v)) * np.sin(23 * v + phase[5])
    pixels = colours * (texture * (1.1 - 0.9 * (x**2 + y**2)))[..., None]
    tool = (np.abs(y + 0.4 * x - 0.1 * np.sin(seconds)) < 0.035) & (x < -0.25 + 0.1 * np.cos(seconds + phase[0]))
    outside = x**2 + y**2 > rng.uniform(0.66, 0.8) ** 2
    pixels[tool], pixels[outside] = (150, 152, 160), 0
    labels[tool | outside] = 0
    return pixels.clip(0, 255).astype(np.uint8).transpose(2, 0, 1), labels


def write_dataset(
    root: Path, *, patients: int = 6, frames: int = 8, unlabelled: int = 0, size: tuple[int, int] = (180, 320)
) -> Path:
    """Write plain folders with, for each patient, `frames` labelled frames and `unlabelled` more without masks."""
    for patient in range(patients):
        for index in range(frames + unlabelled):
            frame, labels = draw_scene(patient, 1.7 * index, size)
            name = f"patient{patient:02d}/frame_{index:04d}.png"
            write_image(root / "images" / name, frame)
            if index < frames:
                write_image(root / "masks" / name, labels)
    write_json(root / "classes.json", CLASSES)
    return root
