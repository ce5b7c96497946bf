"""A report that is written once and shown twice: as Markdown on the terminal, and as one self-contained page."""

import base64
import json
import math
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import pandas as pd
from jinja2 import StrictUndefined, Template

from monai_surg import __version__
from monai_surg.data.tables import csv_bytes
from monai_surg.files import atomic
from monai_surg.reports.glossary import COLUMNS, label, with_unit

_WIDEST_PICTURE = 854


class Cell(NamedTuple):
    """A cell's text, and the numbers behind it for the CSV file, by the suffix of their column."""

    text: str
    numbers: Mapping[str, float | None]


class Report:
    """Headings, sentences, tables and pictures, in order. All text is escaped.

    Args:
        title: the page's.

    Attributes:
        page_only: while this is true, what is added stays out of the terminal.
    """

    def __init__(self, title: str) -> None:
        self.title = title
        self.page_only = False
        self._blocks: list[dict[str, Any]] = []

    def heading(self, text: str) -> None:
        self._add("heading", text=text)

    def score_heading(self, metric: str, tolerance: float | None) -> None:
        """Add a heading for Dice, NSD or HD95, and on the page what it is. `tolerance` is that of NSD."""
        self.heading(with_unit(metric))
        within = f" The tolerance is {tolerance:g} pixels at a frame height of 480." if metric == "nsd" else ""
        text = f"{COLUMNS[label(metric)]}{within} A patient's score is the mean over their frames."
        self._add("text", text=text, tone="", page_only=True)

    def text(self, *sentences: str, tone: str = "") -> None:
        """Add a paragraph. A `tone` of "finding" or "warning" makes it stand out."""
        if sentences:
            self._add("text", text=" ".join(sentences), tone=tone)

    def about(self, entries: Mapping[str, str]) -> None:
        """Add named facts, such as the run and the data."""
        self._add("about", entries=entries)

    def references(self, entries: Sequence[str]) -> None:
        """Add a numbered list."""
        self._add("references", entries=entries)

    def table(self, name: str, rows: Sequence[Mapping[str, Any]], explain: Mapping[str, str] | None = None) -> None:
        """Add rows that have the same keys. Floats are rounded.

        Args:
            name: the stem of its CSV file.
            rows: their values are text, numbers, None or `Cell`s.
            explain: a line for each column that the glossary lacks or means otherwise.
        """
        if rows:
            lines = {**COLUMNS, **(explain or {})}
            cells = [list(rows[0]), *([_shown(value) for value in row.values()] for row in rows)]
            legend = {column: lines[column] for column in rows[0] if column in lines}
            self._add("table", file=f"tables/{_stem(name)}.csv", rows=rows, cells=cells, legend=legend)

    def plot(self, name: str, svg: bytes, caption: str) -> None:
        """Add a plot. `name` is the stem of its SVG file."""
        self._add("plot", file=f"plots/{_stem(name)}.svg", svg=svg, caption=caption)

    def pictures(self, frames: Sequence[tuple[np.ndarray, str]], legend: Mapping[str, Sequence[int]]) -> None:
        """Add (3, H, W) frames with their captions, under a legend of RGB colours."""
        self._add("pictures", frames=[(picture_uri(frame), caption) for frame, caption in frames], legend=legend)

    def markdown(self) -> str:
        """The sentences and tables, without the plots, the pictures and the columns' explanations."""
        parts = []
        for block in (block for block in self._blocks if not block["page_only"]):
            if block["kind"] == "table":
                parts.append(_markdown_table(block["cells"]))
            elif "text" in block:
                parts.append("## " * (block["kind"] == "heading") + _printable(block["text"]))
        return "\n\n".join(parts)

    def save(self, folder: Path) -> None:
        """Write `report.html`, each table as CSV in `tables/` and each plot as SVG in `plots/`.

        The page holds those files too, so that it can be sent alone.
        """
        for block in (block for block in self._blocks if "file" in block):
            content = block.get("svg") or csv_bytes(pd.DataFrame(map(_numbers, block["rows"])))
            with atomic(folder / block["file"], durable=False) as scratch:
                scratch.write_bytes(content)
            block["uri"] = _data_uri("image/svg+xml" if "svg" in block else "text/csv", content)
        write_page(folder / "report.html", "reports/report.html", title=self.title, blocks=self._blocks)

    def _add(self, kind: str, **content: Any) -> None:
        self._blocks.append({"kind": kind, "page_only": self.page_only, **content})


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fill in a template, named by its path in the package, escaping every value. `inline` gives it other files."""

    def inline(name: str) -> str:
        return (files("monai_surg") / name).read_text(encoding="utf-8")

    page = Template(inline(template), autoescape=True, undefined=StrictUndefined)
    with atomic(path) as scratch:
        scratch.write_text(page.render(version=__version__, inline=inline, **values), encoding="utf-8")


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


def number(value: float | None, spec: str = "") -> str:
    """Three decimals, or one for a distance, after a format's sign such as "+". What is undefined is a dash."""
    if value is None or math.isnan(value):
        return "-"
    return format(value, spec if "." in spec else f"{spec}z.{1 if abs(value) >= 10 else 3}f")


def figure(value: float, spec: str) -> Cell:
    """A number in a format of its own."""
    return Cell(number(value, spec), {"": value})


def interval(low: float | None, high: float | None, spec: str = "") -> Cell:
    """The bounds of an interval."""
    text = "-" if number(low) == "-" else f"{number(low, spec)} to {number(high, spec)}"
    return Cell(text, {" low": low, " high": high})


def with_spread(figures: Mapping[str, Any], metric: str) -> Cell:
    """A score as "0.81 ± 0.03 (0.77 to 0.85)", from the keys `metric`, `metric_sd`, `metric_low` and `metric_high`."""
    value, sd, low, high = (figures[metric + suffix] for suffix in ("", "_sd", "_low", "_high"))
    bounds = interval(low, high)
    text = number(value) + f" ± {number(sd)} ({bounds.text})" * (bounds.text != "-")
    return Cell(text, {"": value, " SD": sd, **bounds.numbers})


def spread_columns(figures: Mapping[str, Any]) -> dict[str, Any]:
    """The columns of a score that is a mean over patients, from the result of `over_patients`."""
    columns = {"mean": figures["mean"], "SD": figures["sd"], "95% interval": interval(figures["low"], figures["high"])}
    return columns | {"median": figures["median"], "worst patient": figures["worst"]}


def _shown(value: Any) -> str:
    if isinstance(value, Cell):
        return value.text
    return number(value) if value is None or isinstance(value, float) else str(value)


def _numbers(row: Mapping[str, Any]) -> dict[str, Any]:
    parts = {column: value.numbers if isinstance(value, Cell) else {"": value} for column, value in row.items()}
    return {column + suffix: value for column, numbers in parts.items() for suffix, value in numbers.items()}


def _stem(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", name.lower())


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _markdown_table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[_printable(cell).replace("|", "\\|") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths, strict=True))} |" for row in cells)
