"""`monai-surg check` on each annotation tool's export: CPU time a frame, and its growth from 200 to 2,000 frames."""

import json
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks import Figure
from monai_surg.data import check_data

H, W = 144, 256
FRAMES_OF_A_PATIENT = 20


def measure(data: Path, scratch: Path) -> Iterator[Figure]:
    _milliseconds_a_frame(scratch, "coco", 2 * FRAMES_OF_A_PATIENT)  # pays for the imports
    for layout in ("plain", "coco", "cvat_xml", "label_studio", "labelme", "yolo"):
        small, large = (_milliseconds_a_frame(scratch, layout, count) for count in (200, 2000))
        yield Figure(f"check of {layout}, {W}x{H}", large, "ms a frame")
        yield Figure(f"{layout}, time a frame, larger over smaller", large / small, "x", at_most=1.25)


def _write(root: Path, layout: str, count: int) -> None:
    """Write frames of random tissue, each with one triangle of its own."""

    def text(name: str, content: object) -> None:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content if isinstance(content, str) else json.dumps(content))

    def picture(name: str, pixels: np.ndarray) -> None:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(root / name), pixels)

    random = np.random.default_rng(0)
    images, annotations, tasks, xml = [], [], [], []
    for number in range(count):
        name = f"case{number // FRAMES_OF_A_PATIENT}/frame_{number % FRAMES_OF_A_PATIENT}"
        picture(f"images/{name}.jpg", cv2.resize(random.integers(40, 230, (9, 16, 3), np.uint8), (W, H)))
        points = random.integers(0, 30, (3, 2)) + np.array([(10, 10), (200, 20), (100, 110)])
        if layout == "plain":
            picture(f"masks/{name}.png", cv2.fillPoly(np.zeros((H, W), np.uint8), [points.astype(np.int32)], 1))
        elif layout == "yolo":
            text(f"labels/{name}.txt", " ".join(map(str, [0, *(points / (W, H)).ravel()])))
        elif layout == "labelme":
            shapes = [{"label": "liver", "points": points.tolist()}]
            text(f"images/{name}.json", {"shapes": shapes, "imageHeight": H, "imageWidth": W})
        images.append({"id": number, "file_name": f"{name}.jpg", "height": H, "width": W})
        annotations.append({"image_id": number, "category_id": 1, "segmentation": [points.ravel().tolist()]})
        value = {"points": (100 * points / (W, H)).tolist(), "polygonlabels": ["liver"]}
        result = [{"value": value, "original_height": H, "original_width": W}]
        tasks.append({"annotations": [{"result": result}], "data": {"image": f"/data/local-files/?d={name}.jpg"}})
        polygon = f'<polygon label="liver" points="{";".join(f"{x},{y}" for x, y in points)}"/>'
        xml.append(f'<image id="{number}" name="{name}.jpg" width="{W}" height="{H}">{polygon}</image>')
    documents = {
        "coco": (
            "coco.json",
            {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "liver"}]},
        ),
        "label_studio": ("project.json", tasks),
        "cvat_xml": ("annotations.xml", f"<annotations>{''.join(xml)}</annotations>"),
        "yolo": ("data.yaml", "names: [liver]"),
    }
    if layout in documents:
        text(*documents[layout])


def _milliseconds_a_frame(scratch: Path, layout: str, count: int) -> float:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        os.environ["MONAI_SURG_CACHE"] = f"{folder}/cache"
        _write(Path(folder) / "data", layout, count)
        started = time.process_time()
        report = check_data(Path(folder) / "data", classes="liver")
        if report["masks"] != count or report["problems"]:
            raise RuntimeError(f"check found {report['masks']} masks and the problems {report['problems'][:3]}")
        return 1000 * (time.process_time() - started) / count
