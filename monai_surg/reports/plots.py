"""The reports' plots, as SVG."""

import io
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from monai_surg.metrics.intervals import Estimate

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


def patients_plot(scores: pd.DataFrame, score: str, *, paired: bool = True) -> bytes:
    """A row for each column of `scores`, with a dot for each patient and a bar at the mean."""
    axes = _axes(0.9 + 0.5 * scores.shape[1], score)
    rows = np.arange(scores.shape[1])
    values = scores.to_numpy(float)
    if paired:
        axes.plot(values.T, rows, color="#c8c8c8", linewidth=0.6, zorder=1)
    axes.scatter(values.ravel(), np.tile(rows, len(values)), s=20, color=_COLOURS[0], alpha=0.7, zorder=2)
    axes.scatter(scores.mean(), rows, marker="|", s=420, linewidth=2.5, color=_COLOURS[1], zorder=3)
    axes.set_yticks(rows, [textwrap.fill(str(name), 32) for name in scores.columns], parse_math=False)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    return _svg(axes)


def curves_plot(curves: Mapping[str, Sequence[tuple[float, Estimate]]], amount: str, score: str) -> bytes:
    """Learning curves on a logarithmic axis, each with its band of 95% intervals."""
    axes = _axes(3.8, amount)
    for index, (name, points) in enumerate(curves.items()):
        x, (mean, low, high) = [p[0] for p in points], np.array([p[1] for p in points]).T
        colour = _COLOURS[index % len(_COLOURS)]
        axes.plot(x, mean, "o-", color=colour, label=name)
        axes.fill_between(x, low, high, color=colour, alpha=0.12, linewidth=0)
    axes.set_xscale("log")
    amounts = sorted({point[0] for points in curves.values() for point in points})
    axes.set_xticks(amounts, [f"{value:.0f}" for value in amounts])
    axes.minorticks_off()
    axes.set_ylabel(score)
    axes.legend(frameon=False)
    return _svg(axes)


def _axes(height: float, x_label: str) -> Axes:
    axes = Figure(figsize=(7.5, height), layout="constrained").add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eeeeee")
    axes.set_axisbelow(True)
    axes.set_xlabel(x_label, parse_math=False)
    return axes


def _svg(axes: Axes) -> bytes:
    figure, svg = axes.get_figure(root=True), io.BytesIO()
    assert figure
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()
