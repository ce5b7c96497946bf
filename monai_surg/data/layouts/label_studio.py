"""Label Studio's JSON export, with brushes, polygons and ellipses. The frames lie anywhere below the file's folder."""

import base64
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from monai_surg.data.catalogue import Catalogue, Record, classes_of
from monai_surg.data.frames import frame_shape
from monai_surg.data.outlines import ellipse
from monai_surg.data.reading.exports import (
    UPLOAD_PREFIX,
    Drawing,
    FrameFinder,
    annotate,
    named_by_path,
    outlined_labels,
    report_missing,
)
from monai_surg.data.reading.layout import (
    JSON_START,
    Layout,
    Reading,
    export_home,
    files_near,
    peek,
    with_folder_splits,
)
from monai_surg.data.reading.unread import unread_format
from monai_surg.data.tables import read_document, well_formed
from monai_surg.errors import UserError, collecting
from monai_surg.media.images import IMAGE_SUFFIXES, suffix_of

_SIGNS = re.compile(JSON_START + rb'\[\s*\{.*?"annotations"\s*:\s*\[\s*[{\]]', re.DOTALL)
_UPLOADS = re.compile(r"^.*?\bupload/(\d+/)?")


def read(root: Path, reading: Reading) -> Catalogue:
    finder = FrameFinder(root if root.is_dir() else export_home(root))
    records: list[Record] = []
    classes: list[str] = []
    for path in _files(root):
        reading.mark_read(path)
        counts: Counter[str] = Counter()
        drawings, missing = [], []
        with well_formed(path, "a Label Studio export"):
            for task in read_document(path):
                written, result = _image_of(path, task), _chosen_result(task, counts)
                if not (image := _find(written, finder)):
                    missing += [written] * (result is not None)
                    counts["task(s) have neither an annotation nor a frame"] += result is None
                elif result is None:
                    records.append(Record("", "", image))
                else:
                    with collecting(reading.problems):
                        drawings.append(_drawing(Record("", "", image), path, result, counts))
        advice = f"The JSON export holds no frames: copy them, as uploaded or as first named, into {finder.home}."
        report_missing(path, missing, advice, reading)
        reading.notes += [f"{path}: {count} {what}." for what, count in counts.items() if count]
        found, names = annotate(drawings, outlined_labels(drawings), path, reading)
        records += found
        classes += names
    records = with_folder_splits(named_by_path(records, finder.home))
    return Catalogue(tuple(sorted(records, key=lambda record: record.name)), classes_of(classes), "Label Studio")


def _files(root: Path) -> list[Path]:
    return [path for path in files_near(root, ".json") if _SIGNS.search(peek(path)) and not unread_format(path)]


def _image_of(path: Path, task: dict[str, Any]) -> str:
    """Return the path in the address of a task's picture. Local files are served as `?d=path`."""
    addresses = [urlsplit(value) for value in task["data"].values() if isinstance(value, str)]
    names = [parse_qs(address.query).get("d", [unquote(address.path)])[0] for address in addresses]
    pictures = [name for name in names if suffix_of(Path(name)) in IMAGE_SUFFIXES]
    if len(pictures) != 1:
        raise UserError(
            f"{path}: task {task.get('id')} has {len(pictures)} pictures, and one frame a task is read. "
            "Outline the frames in a project of single images."
        )
    return pictures[0]


def _find(written: str, finder: FrameFinder) -> Path | None:
    uploaded = _UPLOADS.sub("", written)
    return finder.still(written) or finder.still(uploaded) or finder.still(UPLOAD_PREFIX.sub("", uploaded))


def _chosen_result(task: dict[str, Any], counts: Counter[str]) -> list[dict[str, Any]] | None:
    """Return the regions of the annotation marked as ground truth, or else of the latest that was not skipped."""
    done = [annotation for annotation in task.get("annotations", ()) if not annotation.get("was_cancelled")]
    counts["task(s) have several annotations; the ground truth is read, or else the latest"] += len(done) > 1
    counts["task(s) were skipped or have only predictions or drafts, and count as unlabelled"] += not done
    done.sort(key=lambda annotation: (bool(annotation.get("ground_truth")), annotation.get("updated_at") or ""))
    return done[-1]["result"] if done else None


def _drawing(record: Record, path: Path, result: list[dict[str, Any]], counts: Counter[str]) -> Drawing:
    regions: dict[Any, dict[str, Any]] = defaultdict(dict)  # a shape and its label may be two items with one id
    sizes = set()
    for number, item in enumerate(result):
        regions[item.get("id") or number] |= item.get("value", {})
        if item.get("original_height"):
            sizes.add((int(item["original_height"]), int(item["original_width"])))
    shape = max(sizes) if sizes else frame_shape(record)
    shapes = []
    for region in regions.values():
        labels = [label for key, value in region.items() if key.endswith("labels") for label in value]
        outline = _outline(path, region, shape)
        if outline and len(set(labels)) != 1:
            raise UserError(
                f"{path}: a region on {record.image.name} has {len(set(labels))} labels. "
                "Give it one in Label Studio, and export again."
            )
        counts["choice(s), text(s) or relation(s) outline nothing, and were passed over"] += not labels
        shapes += [(label, outline) for label in dict.fromkeys(labels)]
    return Drawing(record, path, shape, shapes)


def _outline(path: Path, region: dict[str, Any], shape: tuple[int, int]) -> Any:
    """Positions are percentages of the frame's width and height."""
    down, across = shape[0] / 100, shape[1] / 100
    if "rle" in region:
        return {"brush": base64.b64encode(bytes(list(region["rle"]))).decode()}
    if "imageDataURL" in region:
        return {"png": region["imageDataURL"].rpartition(",")[2], "origin": [0, 0]}
    if "radiusX" in region:
        centre, radii = (
            (region["x"] * across, region["y"] * down),
            (region["radiusX"] * across, region["radiusY"] * down),
        )
        return ellipse(centre, radii, region.get("rotation") or 0)
    points = region.get("points", ())
    if region.get("closed") and "vertices" in region:
        if any(vertex.get("isBezier") for vertex in region["vertices"]):
            raise UserError(f"{path} has curved vector regions, which are not read. Draw them as polygons or brushes.")
        points = [(vertex["x"], vertex["y"]) for vertex in region["vertices"]]
    return [[round(n, 2) for x, y in points for n in (x * across, y * down)]] if len(points) > 2 else None


LAYOUT = Layout(
    "label_studio",
    lambda root: bool(_files(root)),
    read,
    order=96,
    reads_file=True,
    is_top_folder=lambda _: True,
    exports_every_frame=True,
)
