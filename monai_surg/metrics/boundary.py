"""Scores of the boundary: the 95th-percentile Hausdorff distance, and normalised surface Dice."""

import math

import cv2
import numpy as np
from scipy.spatial import KDTree

from monai_surg.metrics.geometry import window_around, within

TOLERANCE = 5.0
"""How far apart two boundaries may lie and still agree in NSD, in pixels at a frame height of 480."""
_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_CELL = 8
_SLACK = _CELL / math.sqrt(2)  # more than the distance from a cell's centre to any of its pixels


def hd95(prediction: np.ndarray, truth: np.ndarray) -> float:
    """The larger of the two directed 95th percentiles of distance between boundaries, in pixels, as in MONAI.

    Masks are (H, W) boolean. A miss or a false alarm scores the frame's diagonal, and two empty masks NaN.

    >>> hd95(np.array([[True, False, False]]), np.array([[False, False, True]]))
    2.0
    """
    predicted, true = prediction.any(), truth.any()
    if not (predicted and true):
        return math.hypot(*truth.shape) if predicted or true else math.nan
    first, second = _boundary(prediction), _boundary(truth)
    return max(_directed(first, second), _directed(second, first))


def nsd(prediction: np.ndarray, truth: np.ndarray, tolerance: float) -> float:
    """Normalised surface Dice: the share of both boundaries that lies within `tolerance` pixels of the other.

    Masks are (H, W) boolean, and the value is that of MONAI's `compute_surface_dice`. A miss or a false alarm scores
    0, and two empty masks NaN.

    >>> nsd(np.array([[True, True, True]]), np.array([[True, False, False]]), tolerance=1)
    0.75
    """
    predicted, true = prediction.any(), truth.any()
    if not (predicted and true):
        return 0.0 if predicted or true else math.nan
    window = window_around(prediction | truth)
    first, second = _edge(prediction[window]), _edge(truth[window])
    near = np.count_nonzero(first & within(second, tolerance)) + np.count_nonzero(second & within(first, tolerance))
    return float(near / (np.count_nonzero(first) + np.count_nonzero(second)))


def _edge(mask: np.ndarray) -> np.ndarray:
    """The pixels that have one of their four neighbours outside the mask or the frame."""
    inside = mask.view(np.uint8)
    return inside > cv2.erode(inside, _CROSS, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))


def _boundary(mask: np.ndarray) -> np.ndarray:
    """The (N, 2) positions of `_edge`."""
    rows, columns = window_around(mask)
    edge = _edge(mask[rows, columns])
    y, x = np.divmod(np.flatnonzero(edge), edge.shape[1])
    return np.stack([y + rows.start, x + columns.start], axis=1)


def _directed(points: np.ndarray, targets: np.ndarray) -> float:
    """The exact 95th percentile of the distances from points to their nearest targets.

    One query for each cell of a coarse grid gives every distance to within `_SLACK`. Only the points that could
    then be at the percentile's two ranks are queried themselves: the others stay on their own side of it.
    """
    tree = KDTree(targets, leafsize=32, balanced_tree=False, compact_nodes=False)
    cells = points // _CELL
    _, first, cell_of = np.unique(cells[:, 0] << 32 | cells[:, 1], return_index=True, return_inverse=True)
    distances = tree.query(cells[first] * _CELL + (_CELL - 1) / 2)[0][cell_of]
    rank = 0.95 * (len(points) - 1)
    ranks = [math.floor(rank), math.ceil(rank)]
    low, high = np.partition(distances, ranks)[ranks]
    unsure = (distances >= low - 2 * _SLACK) & (distances <= high + 2 * _SLACK)
    distances[unsure] = tree.query(points[unsure])[0]
    low, high = np.partition(distances, ranks)[ranks]
    return float(low + (high - low) * (rank - ranks[0]))
