"""A report that is written once and shown twice: as Markdown on the terminal, and as one self-contained page."""

import base64
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from monai_surg.files import atomic
from monai_surg.studies.statistics import Difference, fewest_patients

LABELS = {
    "dice": "Dice",
    "hd95": "HD95",
    "iou": "IoU",
    "iou_band": "IoU with band",
    "presence_f1": "presence F1",
    "presence_f1_band": "presence F1 with band",
}
_WIDEST_PICTURE = 854


class Report:
    """Headings, sentences, tables and pictures, in order. All text is escaped."""

    def __init__(self, title: str) -> None:
        self.title = title
        self._blocks: list[tuple[str, Any]] = []

    def heading(self, text: str) -> None:
        self._blocks.append(("heading", text))

    def text(self, *sentences: str) -> None:
        self._blocks.append(("text", " ".join(sentences)))

    def table(self, rows: Sequence[Mapping[str, Any]], *, page_only: bool = False) -> None:
        """Add rows that have the same keys. Floats are rounded."""
        if rows:
            cells = [[number(v) if v is None or isinstance(v, float) else str(v) for v in r.values()] for r in rows]
            self._blocks.append(("page_table" if page_only else "table", [list(rows[0]), *cells]))

    def differences(self, differences: Sequence[Difference], score: str) -> None:
        """Add a family of comparisons, with what limits them."""
        rows = [
            {
                "this": d.first,
                "against": d.second,
                "patients": d.patients,
                f"difference in {score}": number(d.difference.mean, signed=True),
                "95% interval": interval(d.difference),
                "p": f"{d.p:.2g}",
                "p (Holm)": f"{d.p_holm:.2g}",
                "conclusion": d.conclusion,
            }
            for d in differences
        ]
        self.table(rows)
        if any(d.conclusion == "too few patients" for d in differences):
            count = len(differences)
            self.text(
                f"Too few patients for any conclusion: with {count} comparison{'s' * (count > 1)},",
                f"the test needs at least {fewest_patients(count)}, however large the difference.",
            )
        if unpaired := max(d.unpaired for d in differences):
            self.text(f"Left out of a pair, as only one of the two has a defined score: up to {unpaired} patients.")

    def plot(self, svg: bytes, caption: str) -> None:
        self._blocks.append(("plot", (_data_uri("image/svg+xml", svg), caption)))

    def pictures(self, frames: Sequence[tuple[np.ndarray, str]]) -> None:
        """Add (3, H, W) frames with their captions."""
        self._blocks.append(("pictures", [(picture_uri(frame), caption) for frame, caption in frames]))

    def markdown(self) -> str:
        """The sentences and tables, without the plots and pictures."""
        parts = []
        for kind, content in self._blocks:
            if kind == "table":
                parts.append(_markdown_table(content))
            elif kind in ("heading", "text"):
                parts.append("## " * (kind == "heading") + _printable(content))
        return "\n\n".join(parts)

    def write(self, path: Path) -> None:
        write_page(path, "report.html", title=self.title, blocks=self._blocks)


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fill in one of the package's templates, escaping every value."""
    templates = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    with atomic(path) as scratch:
        scratch.write_text(templates.get_template(template).render(**values), encoding="utf-8")


def to_json(figures: Any) -> str:
    """Figures as strict JSON, in which NaN is null and an `Estimate` names its fields."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict) or hasattr(value, "_asdict"):
            return {key: plain(item) for key, item in (value if isinstance(value, dict) else value._asdict()).items()}
        if isinstance(value, list):
            return list(map(plain, value))
        return None if isinstance(value, float) and math.isnan(value) else value

    return json.dumps(plain(figures), indent=2)


def picture_uri(frame: np.ndarray) -> str:
    """A (3, H, W) RGB frame as a JPEG inside a URI."""
    pixels = cv2.cvtColor(frame.transpose(1, 2, 0), cv2.COLOR_RGB2BGR)
    if (scale := _WIDEST_PICTURE / pixels.shape[1]) < 1:
        pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return _data_uri("image/jpeg", cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes())


def distinct_names(folders: Sequence[Path]) -> list[str]:
    """Name runs by their folders alone, as a longer path may name a patient. Equal names are numbered."""
    names = [folder.resolve().name for folder in folders]
    return [name + f" ({place})" * (names.count(name) > 1) for place, name in enumerate(names, 1)]


def label(metric: str) -> str:
    """A score's name for a reader."""
    return LABELS.get(metric, metric.replace("_band", " with band").replace("_", " "))


def number(value: float | None, *, signed: bool = False) -> str:
    """Three decimals, or one for a distance. What is undefined is a dash."""
    if value is None or math.isnan(value):
        return "-"
    return f"{value:{'+' if signed else ''}z.{1 if abs(value) >= 10 else 3}f}"


def interval(estimate: tuple[float, float, float], *, signed: bool = True) -> str:
    """The bounds of an `Estimate`."""
    _, low, high = estimate
    return "-" if math.isnan(low) else f"{number(low, signed=signed)} to {number(high, signed=signed)}"


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _markdown_table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[_printable(cell).replace("|", "\\|") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
