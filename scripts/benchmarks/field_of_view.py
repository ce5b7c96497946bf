"""Dice on a recorder's canvas beside the bare picture's, and how steady and how quick the field of view is.

`--run` is a liver run of CholecSeg8k. Without it, a quickly trained student stands in.
"""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from benchmarks import Figure, seconds
from benchmarks._student import student
from monai_surg.data import select_data
from monai_surg.data.frames import read_view
from monai_surg.data.masks import read_labels
from monai_surg.data.patients.splits import evenly
from monai_surg.inference import load_predictor
from monai_surg.media.field_of_view import FieldOfView, find_field, track_video
from monai_surg.media.screening import screen_frame
from monai_surg.media.video import frame_times, read_video_frames

FRAMES = 20
PLACE = np.s_[..., 20:500, 330:930]


def measure(data: Path, scratch: Path, run: Path | None = None) -> Iterator[Figure]:
    predictor = load_predictor(run or student(data, scratch))
    liver = predictor.spec.classes.index("liver") + 1
    records = select_data(data / "cholecseg8k", classes="liver").validation
    dice: dict[str, list[float]] = {}
    for record in (records[index] for index in evenly(len(records), FRAMES)):
        frame, field = read_view(record)
        left = int(np.clip((field.box.left + field.box.right) // 2 - 300, 0, field.shape[1] - 600))
        picture = frame[..., left : left + 600]
        truth = read_labels(record.mask, ["liver"], field.shape)[:, left : left + 600]
        dice.setdefault("bare", []).append(overlap(predictor(picture).mask() == liver, truth))
        whole_truth = np.zeros((540, 960), np.uint8)
        whole_truth[PLACE] = truth
        for name, canvas in canvases(picture).items():
            canvas[PLACE] = picture
            dice.setdefault(name, []).append(overlap(predictor(canvas).mask() == liver, whole_truth))
    bare = np.mean(dice.pop("bare"))
    yield Figure("liver Dice on the bare picture", bare)
    for name, values in dice.items():
        yield Figure(f"Dice lost to the surround '{name}'", bare - np.mean(values), at_most=0.01)

    for video in sorted((data / "unlabelled").glob("*.mp4")):
        track, tracked, alone, withheld = track_video(video), [], [], 0
        for picture in read_video_frames(video, range(len(frame_times(video)))):
            tracked.append(track(picture))
            alone.append(agreement(find_field(picture), tracked[-1]))
            withheld += screen_frame(picture, tracked[-1]) is not None
        changes = sum(before != after for before, after in pairwise(tracked))
        yield Figure(f"{video.stem}, {len(tracked)} frames: changes of the field", changes)
        yield Figure(f"{video.stem}: mean IoU of a frame's own field with the video's", np.mean(alone))
        yield Figure(f"{video.stem}: frames found to be dark or inside the trocar", withheld)
    large = cv2.resize(frame.transpose(1, 2, 0), (1920, 1080)).transpose(2, 0, 1)
    yield Figure("finding the field at 854x480", 1000 * seconds(lambda: find_field(frame), 50), "ms")
    yield Figure("finding the field at 1920x1080", 1000 * seconds(lambda: find_field(large), 50), "ms")
    yield Figure("screening at 854x480", 1000 * seconds(lambda: screen_frame(frame, field), 50), "ms")


def canvases(picture: np.ndarray) -> dict[str, np.ndarray]:
    """What recorders put around a picture, as (3, 540, 960) frames."""
    rng = np.random.default_rng(0)
    names = ("black", "grey", "noise", "inset", "second picture", "bar", "settings", "panel")
    made = {name: np.zeros((540, 960, 3), np.uint8) for name in names}
    made["grey"][:] = 40
    made["noise"][:] = rng.normal(16, 6, (540, 960, 3)).clip(0, 255)
    made["inset"][300:500, 20:300] = rng.integers(50, 150, (200, 280, 1))
    made["second picture"][300:500, 20:300] = cv2.resize(picture.transpose(1, 2, 0), (280, 200))
    made["bar"][508:] = made["panel"][:, :330] = (60, 70, 90)
    for name in ("settings", "panel"):
        for row in range(16):
            cv2.putText(made[name], f"Setting {row}: VALUE 0123", (10, 40 + 28 * row), 0, 0.7, (235, 235, 235), 1, 16)
    return {name: canvas.transpose(2, 0, 1) for name, canvas in made.items()}


def overlap(found: np.ndarray, truth: np.ndarray) -> float:
    """Dice over the annotated pixels."""
    found, wanted = found & (truth != 255), truth == 1
    return 2 * (found & wanted).sum() / (found.sum() + wanted.sum())


def agreement(first: FieldOfView, second: FieldOfView) -> float:
    a, b = first.mask((120, 214)), second.mask((120, 214))
    return (a & b).sum() / (a | b).sum()
