"""Drawn pictures, and what scopes and recorders put around them."""

import cv2
import numpy as np

SURROUNDS = ("black", "grey", "white", "noise", "inset", "bar", "settings", "panel", "caption")


def tissue(seed, shape=(240, 300)):
    """An (H, W, 3) reddish texture that differs for every seed."""
    noise = np.random.default_rng(seed).random((9, 16, 3)).astype(np.float32)
    smooth = cv2.resize(noise, shape[::-1], interpolation=cv2.INTER_CUBIC).clip(0, 1)
    return (smooth * (120, 60, 50) + (110, 30, 30)).astype(np.uint8)


def disc(shape, y, x, radius):
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    return np.hypot(rows + 0.5 - y, columns + 0.5 - x) <= radius


def through_scope(picture, y, x, radius, black=0):
    return np.where(disc(picture.shape, y, x, radius)[..., None], picture, np.uint8(black))


def on_canvas(picture, surround):
    """A 300x240 picture at rows 10 to 250 and columns 165 to 465 of a recorder's (3, 270, 480) frame."""
    canvas = np.full((270, 480, 3), {"grey": 40, "white": 240}.get(surround, 0), np.uint8)
    if surround == "noise":
        canvas[:] = np.random.default_rng(0).normal(16, 6, canvas.shape).clip(0, 255)
    if surround == "inset":
        canvas[150:250, 10:150] = tissue(99, (100, 140))
    if surround == "bar":
        canvas[254:] = (60, 70, 90)
    if surround == "panel":
        canvas[:, :165] = (60, 70, 90)
    for row in range(16 if surround in ("settings", "panel") else 0):
        cv2.putText(canvas, f"Setting {row}: VALUE 0123", (5, 20 + 14 * row), 0, 0.35, (235, 235, 235), 1, cv2.LINE_AA)
    if surround == "caption":
        cv2.putText(canvas, "NAME 01/01/2000", (100, 266), 0, 0.5, (255, 255, 255), 1)
    canvas[10:250, 165:465] = picture
    return canvas.transpose(2, 0, 1)


def slide(shape=(240, 300), paper=(245, 245, 245), ink=(20, 20, 20)):
    picture = np.full((*shape, 3), paper, np.uint8)
    for row in range(1, 6):
        cv2.putText(picture, "Aims and methods", (shape[1] // 12, row * shape[0] // 6), 0, shape[0] / 300, ink, 1)
    return picture


def trocar(shape=(240, 300)):
    """A shaded grey tube, with tissue at its far end."""
    wall = np.linspace(110, 190, shape[0])[:, None, None] * np.ones((*shape, 3))
    far_end = disc(shape, 0.35 * shape[0], shape[1] / 2, 0.25 * shape[0])[..., None]
    return np.where(far_end, tissue(0, shape) // 3, wall).astype(np.uint8)
