"""From a video to its overlay, its table of areas and its masks, in one pass and in constant memory."""

import csv
import logging
import math
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from monai_surg.errors import UserError
from monai_surg.inference.overlay import Overlay, at_drawing_size, save_maps
from monai_surg.inference.predictor import Prediction, Predictor
from monai_surg.inference.settings import PredictSettings
from monai_surg.inference.video.recorded import predict_recorded
from monai_surg.media.field_of_view import find_field, track_video
from monai_surg.media.picture import Picture
from monai_surg.media.video import decode_pictures, decode_video
from monai_surg.media.video_index import index_video
from monai_surg.media.video_writer import VideoWriter
from monai_surg.progress import track
from monai_surg.threads import READERS, in_threads

logger = logging.getLogger(__name__)


class VideoCounts(NamedTuple):
    """How many frames were predicted, how many more were damaged or missing, and how many were withheld."""

    done: int
    lost: int
    withheld: int


def predict_video(predictor: Predictor, path: Path, out: Path, settings: PredictSettings) -> VideoCounts:
    """Write `overlay.mp4`, `frames.csv` and any maps in `out`. Decoding, network, drawing and encoding overlap."""
    video = index_video(path)
    first, stop = np.searchsorted(video.times, (settings.start - 1e-6, settings.end - 1e-6)).tolist()
    indices = range(first, stop, settings.stride)
    if not indices:
        raise UserError(
            f"{path} lasts {video.times[-1] + video.step:.2f} s and has no frame in the range asked for. "
            "Change --start or --end."
        )
    allowed = _allowed(path, video.times, settings)
    overlay = Overlay(predictor.spec, settings)
    if settings.crop:  # refused before anything is written
        try:
            for _, frame in decode_video(path, indices[:1]):
                if frame is not None:
                    find_field(frame, settings.crop)
        except UserError as error:
            raise UserError(f"{path}: {error}") from error
    waiting: deque[tuple[int, Picture]] = deque()
    withheld: list[int] = []

    def decoded() -> Iterator[tuple[Picture, float]]:
        for index, picture in decode_pictures(path, indices):
            if picture:
                waiting.append((index, picture))
                yield picture, video.times[index]

    def render(finished: tuple[int, Picture, Prediction]) -> tuple[float, Picture, list[object]]:
        index, picture, prediction = finished
        seconds, drawn = video.times[index], bool(allowed[index]) and not prediction.withheld
        save_maps(prediction, out, f"{index:06d}", mask=settings.masks, heatmaps=settings.heatmaps)
        if prediction.withheld:
            withheld.append(index)
        small = at_drawing_size(prediction)
        picture = overlay(picture, prediction, small.labels, drawn=drawn) if settings.overlay else picture
        return seconds, picture, [index, f"{seconds:.4f}", int(drawn), *_areas_and_confidences(small), prediction.mark]

    out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        table = csv.writer(stack.enter_context((out / "frames.csv").open("w", 1, encoding="utf-8", newline="")))
        measures = (f"{measure}_{name}" for name in predictor.spec.classes for measure in ("area", "confidence"))
        table.writerow(["frame", "time", "drawn", *measures, "mark"])
        rate = 1 / (video.step * settings.stride)
        writer = stack.enter_context(VideoWriter(out / "overlay.mp4", rate)) if settings.overlay else None

        def write(rendered: tuple[float, Picture, list[object]]) -> None:
            seconds, picture, row = rendered
            if writer:
                writer.write(picture, seconds - video.times[first])
            table.writerow(row)

        fields = track_video(path, first, settings.crop)
        predictions = predict_recorded(predictor, decoded(), smooth=settings.smooth, fields=fields)
        finished = ((*waiting.popleft(), prediction) for prediction in predictions)
        rendered = in_threads(render, finished, min(READERS, 4))
        written = stack.enter_context(closing(in_threads(write, rendered, 1)))  # stopped before the files close
        done = sum(1 for _ in track(written, path.name, len(indices)))
    missing = math.ceil(video.missing / settings.stride) if stop == len(video.times) else 0
    return VideoCounts(done, len(indices) - done + missing, len(withheld))


def _allowed(path: Path, times: np.ndarray, settings: PredictSettings) -> np.ndarray:
    """Whether each frame may be drawn on."""
    allowed = np.ones(len(times), bool)
    if settings.intervals:
        allowed &= settings.intervals.covers(path, times)
        if not allowed.any():
            logger.warning(f"No interval falls in {path}, so nothing is drawn on it.")
    if settings.exclude:
        allowed &= ~settings.exclude.covers(path, times)
    return allowed


def _areas_and_confidences(prediction: Prediction) -> Iterator[str]:
    """Yield each class's share of the frame, and its mean probability there, which is blank where it is absent."""
    labels, scores = prediction.labels, prediction.scores
    inside = prediction.box.crop(labels)
    small = cv2.resize(inside, scores.shape[:0:-1], interpolation=cv2.INTER_NEAREST_EXACT)
    for value in range(1, len(scores)):
        area = np.count_nonzero(labels == value)
        yield f"{area / labels.size:.6f}"
        yield (
            f"{cv2.mean(scores[value], (small == value).view(np.uint8))[0] or scores[value].max():.4f}" if area else ""
        )
