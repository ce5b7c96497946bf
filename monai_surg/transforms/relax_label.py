"""Label relaxation as MONAI transforms."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import MapTransform, Transform
from monai.utils import convert_to_dst_type, convert_to_numpy, ensure_tuple

from monai_surg.transforms.relaxation import relax


class RelaxLabel(Transform):
    """Turn a (1, H, W) label map into a (1, H, W) float32 heatmap, as Owen et al. do.

    Each structure is dilated by a square of side `t`. A pixel at distance e from the nearest pixel outside gets
    1 - exp(-e / d), divided by the structure's maximum. Structures merge by maximum. The frame's edge is not a
    boundary: an empty mask gives zeros and a full one ones.

    Args:
        structures: the label values to relax, each on its own.
        t: the side of the dilation, in pixels.
        d: the distance over which the heatmap rises, in pixels.

    Example:
        >>> label = np.zeros((1, 31, 31)); label[0, 15, 15] = 4
        >>> RelaxLabel([3, 4])(label)[0, 15, [15, 22, 23]].astype(float).round(4).tolist()  # centre, rim, outside
        [1.0, 0.1728, 0.0]
    """

    def __init__(self, structures: int | Sequence[int], t: int = 15, d: float = 10) -> None:
        if t < 1 or t != int(t) or d <= 0:
            raise ValueError(f"t must be a whole number of pixels from 1 and d above 0, got t={t} and d={d}.")
        self.structures = ensure_tuple(structures)
        self.t = int(t)
        self.d = d

    def __call__(self, label: NdarrayOrTensor) -> NdarrayOrTensor:
        if label.ndim != 3 or label.shape[0] != 1:
            raise ValueError(
                f"RelaxLabel needs a (1, H, W) label map, got {tuple(label.shape)}. Put the channel first."
            )
        if isinstance(label, np.ndarray):
            return relax(label[0], self.structures, t=self.t, d=self.d)[None]
        heat = relax(convert_to_numpy(label)[0], self.structures, t=self.t, d=self.d)[None]
        return convert_to_dst_type(heat, label, dtype=torch.float32)[0]


class RelaxLabeld(MapTransform):
    """The dictionary form of `RelaxLabel`.

    Args:
        keys: the label maps.
        structures: the label values to relax, each on its own.
        t: the side of the dilation, in pixels.
        d: the distance over which the heatmap rises, in pixels.
        allow_missing_keys: pass over those of `keys` that are absent.

    Example:
        >>> float(RelaxLabeld("seg", structures=1)({"seg": np.ones((1, 4, 6))})["seg"].min())
        1.0
    """

    def __init__(
        self,
        keys: KeysCollection,
        structures: int | Sequence[int],
        t: int = 15,
        d: float = 10,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.relax = RelaxLabel(structures, t, d)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.relax(data[key]) for key in self.key_iterator(data)}}
