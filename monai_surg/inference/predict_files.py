"""Predicting a frame, a video or a folder of either."""

import logging
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from monai_surg.data.frames import frame_count, is_video
from monai_surg.data.reading.unread import unread_beside
from monai_surg.data.tables import write_csv
from monai_surg.errors import UserError
from monai_surg.files import require_vacant
from monai_surg.inference.overlay import Overlay, save_classes, save_image, save_maps
from monai_surg.inference.predictor import Predictor
from monai_surg.inference.settings import PredictSettings
from monai_surg.inference.video.files import predict_video
from monai_surg.media.field_of_view import find_field
from monai_surg.media.images import IMAGE_SUFFIXES, list_files, name_below, read_image, suffix_of
from monai_surg.media.medical import MEDICAL_SUFFIXES
from monai_surg.media.picture import Picture
from monai_surg.media.video import VIDEO_SUFFIXES
from monai_surg.progress import track
from monai_surg.threads import in_threads

logger = logging.getLogger(__name__)

_OWN_NAMES = ("masks", "overlays", "heatmaps", "classes.json", "frames.csv")
_Row = tuple[str, int, str]  # of a still's table: its name, whether it was drawn on, and its mark


@dataclass
class Summary:
    """What `predict` did.

    Args:
        images: how many stills were predicted.
        videos: how many videos.
        video_frames: how many frames of those videos.
        lost_frames: how many more were damaged or missing.
        withheld: how many of all the frames were dark, inside a trocar or not surgery, and so not drawn on.
        seconds: the time taken.
        problems: a line for each file that was passed over or read only in part.
    """

    images: int = 0
    videos: int = 0
    video_frames: int = 0
    lost_frames: int = 0
    seconds: float = 0.0
    problems: list[str] = field(default_factory=list)
    withheld: int = 0


def find_inputs(source: Path) -> list[Path]:
    """Return the file `source`, or the frames and videos below that folder."""
    if not source.exists():
        raise UserError(f"{source} does not exist. Give a frame, a video or a folder of them.")
    files = list_files(source, IMAGE_SUFFIXES | VIDEO_SUFFIXES) if source.is_dir() else [source]
    if not files:
        raise UserError(f"{source} holds no frames or videos. Give a folder with files such as .png, .jpg or .mp4.")
    return files


def predict(
    predictor: Predictor, source: str | Path, out: str | Path, settings: PredictSettings | None = None
) -> Summary:
    """Write masks and overlays for `source` in the new folder `out`. A bad file does not stop the others."""
    source, out, settings = Path(source), Path(out), settings or PredictSettings()
    require_vacant(out)
    files, overlay = find_inputs(source), Overlay(predictor.spec, settings)
    for note in unread_beside(source, files):
        logger.warning(note)
    root = source if source.is_dir() else source.parent
    images = output_names([path for path in files if suffix_of(path) in IMAGE_SUFFIXES and not is_video(path)], root)
    videos = output_names([path for path in files if path not in images], root, _OWN_NAMES)
    summary, started = Summary(), time.perf_counter()
    save_classes(out, predictor.spec)
    _predict_images(predictor, images, out, settings, overlay, summary)
    folders = {path: out / name if source.is_dir() else out for path, name in videos.items()}
    _predict_videos(predictor, folders, settings, summary)
    if not (summary.images or summary.videos):
        (out / "classes.json").unlink()  # so that the folder can be given again
    summary.seconds = time.perf_counter() - started
    return summary


def _predict_images(
    predictor: Predictor,
    names: dict[Path, str],
    out: Path,
    settings: PredictSettings,
    overlay: Overlay,
    summary: Summary,
) -> None:
    def predict_frame(path: Path, index: int | None) -> _Row:
        frame, name = read_image(path, index), names[path] if index is None else f"{names[path]}/{index:06d}"
        try:
            field = find_field(frame, settings.crop)
        except UserError as error:
            raise UserError(f"{path}: {error}") from error
        prediction = predictor(frame, field)
        save_maps(prediction, out, name, mask=True, heatmaps=settings.heatmaps)
        if settings.overlay:
            save_image(out / "overlays" / f"{name}.jpg", overlay(Picture(frame), prediction).rgb())
        return name, int(not prediction.withheld), prediction.mark or ""

    def predict_file(path: Path) -> list[_Row] | UserError:
        try:
            count = frame_count(path)
            return [predict_frame(path, index) for index in (range(count) if count else [None])]
        except UserError as error:
            return error

    rows: list[_Row] = []
    stacks = any(suffix_of(path) in (*MEDICAL_SUFFIXES, ".tif", ".tiff") for path in names)
    workers = min(predictor.workers, 2) if stacks else predictor.workers  # only two stacks are kept in memory
    for result in track(in_threads(predict_file, names, workers), "Frames", len(names)):
        if isinstance(result, UserError):
            summary.problems.append(str(result))
        else:
            rows += result
    summary.images, summary.withheld = len(rows), sum(not drawn for _, drawn, _ in rows)
    if rows:
        write_csv(out / "frames.csv", pd.DataFrame(rows, columns=["name", "drawn", "mark"]))


def _predict_videos(
    predictor: Predictor, folders: dict[Path, Path], settings: PredictSettings, summary: Summary
) -> None:
    for table in filter(None, (settings.intervals, settings.exclude)):
        table.require_within(folders)
        if unmatched := table.unmatched(folders):
            logger.warning(f"The intervals name videos that are not in the input: {', '.join(unmatched)}")
    for path, out in folders.items():
        try:
            done, lost, withheld = predict_video(predictor, path, out, settings)
        except UserError as error:
            summary.problems.append(str(error))
            continue
        summary.videos += 1
        summary.video_frames += done
        summary.lost_frames += lost
        summary.withheld += withheld
        if lost:
            summary.problems.append(
                f"{path} is damaged or cut short: {lost} of {done + lost} frames were lost, and the output holds the "
                f"other {done}. Copy it again from its source."
            )


def output_names(files: list[Path], root: Path, taken: tuple[str, ...] = ()) -> dict[Path, str]:
    """Name each file by its path below `root`, keeping the suffix only where two would otherwise share a name."""
    stems = {path: name_below(path, root) for path in files}
    whole = {path: path.relative_to(root).as_posix() for path in files}
    uses = Counter(name.casefold() for name in (*stems.values(), *whole.values(), *taken))
    return {path: stem if uses[stem.casefold()] == 1 else whole[path] for path, stem in stems.items()}
