"""The choices that `surgical_anatomy` makes from the data and the device, so that the user need not."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import timm
import torch

from monai_surg import distributed
from monai_surg.data.dataset import input_size
from monai_surg.data.frames import read_frame
from monai_surg.data.selection import Selection
from monai_surg.engines.workflow.presets import PRESETS
from monai_surg.engines.workflow.settings import RecipeSettings, defaults, normalise
from monai_surg.errors import UserError, suggest
from monai_surg.inference.runs.unfinished import open_for_init
from monai_surg.networks.encoder_decoder import architecture
from monai_surg.networks.foundation import FOUNDATION_MODELS

logger = logging.getLogger(__name__)

_THIN = 0.02
_SHALLOW = 6
_WHOLE_FRAME_RARITY = 0.4
_THIN_WINDOW_RARITY = 0.2  # about how far windows and the Dice loss favour a thin class, beyond its weight
_FEWEST_STEPS = 50
_PYRAMID_STRIDE = 32


class Recipe:
    """Fill in the `RecipeSettings` that the user left out from `PRESETS`, and work out what follows from them.

    Each setting becomes an attribute with the value that will be used. No choice depends on a measurement of time,
    so the same command always makes the same ones.

    Args:
        data: the run's frames, whose masks show how large each class is.
        device: where the run trains.
        init: an earlier run to fine-tune. Its network and size are kept.
        max_steps: the budget in steps, if there is one.
        max_minutes: the budget in minutes. With neither, one is chosen.
        settings: any of `RecipeSettings`.
    """

    if TYPE_CHECKING:

        def __getattr__(self, setting: str) -> Any: ...

    def __init__(
        self,
        data: Selection,
        device: torch.device,
        *,
        init: Path | None = None,
        max_steps: int | None = None,
        max_minutes: float | None = None,
        **settings: Any,
    ) -> None:
        for name in settings.keys() - (known := defaults(RecipeSettings)).keys():
            raise UserError(f"The recipe has no setting '{name}'.{suggest(name, known)}")
        earlier = _earlier_settings(init) if init else {}
        given = {name: normalise(name, value) for name, value in settings.items() if value is not None}
        self._given = earlier | given | ({"max_minutes": max_minutes} if max_minutes else {})
        foundation = FOUNDATION_MODELS.get(str(given.get("encoder")).lower())
        self.input_statistics = foundation and foundation.statistics
        if foundation:
            self._given = {
                "weights": None if init else foundation.weights,
                **self._given,
                "encoder": foundation.architecture,
            }
        self._gpu, self._init, self._max_steps = device.type == "cuda", init, max_steps
        areas = _class_areas(data)
        self._thin = any(np.median(column[column > 0]) < _THIN for column in areas.T)
        vars(self).update(known | self._given)
        for name, rows in PRESETS.items():
            if name not in self._given:
                setattr(self, name, next(value for conditions, value in rows.items() if self._holds(conditions)))
        self.weights: str | Path = self.weights or ("none" if init else _hub_name(self.encoder))
        self.batch_size: Any = self._given.get("batch_size") or self.batch_size * distributed.world_size()
        self._derive_sizes(data, earlier)
        self._derive_class_weights(areas)
        self.steps_per_pass = len(data.labelled) / self.batch_size / self.window**2
        self.first_unlabelled_step = round(self.passes * self.steps_per_pass)
        if not (max_steps or max_minutes):
            logger.info(f"With no budget given, this run will take {self.max_minutes} minutes. Set max_minutes.")
        if max_steps and max_steps < _FEWEST_STEPS:
            logger.warning(f"{max_steps} steps test the set-up but learn next to nothing. A model needs a few hundred.")

    def _holds(self, conditions: str) -> bool:
        tests = {
            "gpu": lambda: self._gpu,
            "thin": lambda: self._thin,
            "real_time": lambda: self.real_time,
            "own_encoder": lambda: "encoder" in self._given,
            "own_depth": lambda: "depth" in self._given,
            "step_budget": lambda: self._max_steps,
            "pretrained": lambda: self._init or str(self._given.get("weights") or "").casefold() != "none",
            "transformer": lambda: architecture(self.encoder).patch,
            "multiscale": lambda: all(architecture(self.encoder)),
            "shallow": lambda: self.depth and self.depth <= _SHALLOW,
            "decayed": lambda: self.layer_decay < 1,
            "windows": lambda: self.window < 1,
        }
        names = filter(None, conditions.split(", "))
        return all(bool(tests[name.removeprefix("not ")]()) != name.startswith("not ") for name in names)

    def _derive_sizes(self, data: Selection, earlier: dict[str, Any]) -> None:
        patch, any_size = architecture(self.encoder)
        if not any_size and (self.window < 1 or self.second_view not in (0, 1)):
            raise UserError(f"The encoder '{self.encoder}' takes one size only. Set window to 1 and second_view to 0.")
        multiple = patch or _PYRAMID_STRIDE

        def rounded(pixels: float) -> int:
            return max(round(pixels / multiple), 2) * multiple

        width = self.width and rounded(self.width)
        self.size = input_size(data.labelled, height=rounded(self.height), width=width, multiple=multiple)
        if earlier and self.size != (kept := [earlier["height"], earlier["width"]]):
            raise UserError(f"{self._init} keeps its height and width, {kept}. Leave out those or init.")
        self.window_size = [rounded(side * self.window) for side in self.size] if self.window < 1 else None
        if self.second_view != earlier.get("second_view"):
            self.second_size = [rounded(side * self.second_view) for side in self.size] if self.second_view else None
        # A broad class loses little when a window is zoomed out until it shows the whole frame.
        coarsest = min(self.second_view or 1, 1 if self._thin or self._holds("shallow") else self.window)
        self.zoom = [0.86 * coarsest, 1.3 if self.window < 1 else 1.4]

    def _derive_class_weights(self, areas: np.ndarray) -> None:
        shares = areas.mean(0)
        shares = np.array([max(1 - shares.sum(), shares.min()), *shares])
        self.class_shares = shares.round(5).tolist()
        self.class_weights = (shares**-self.rarity).round(3).tolist()
        favour = self.rarity + _THIN_WINDOW_RARITY * (self._thin and self.window < 1)
        self.learnt_weights = (shares**-favour).round(3).tolist()
        self.whole_frame_weights = (shares ** -self._given.get("rarity", _WHOLE_FRAME_RARITY)).round(3).tolist()


def _class_areas(data: Selection) -> np.ndarray:
    """The share of each labelled frame that each output covers, as (frames, outputs)."""
    sizes = {record.patient: record for record in data.labelled}
    pixels = {patient: read_frame(record)[0].size for patient, record in sizes.items()}
    areas = np.array([[data.pixels[r.name].get(c, 0) / pixels[r.patient] for c in data.classes] for r in data.labelled])
    return areas.sum(1, keepdims=True) if data.merged else areas


def _hub_name(encoder: str) -> str:
    try:
        config = timm.get_pretrained_cfg(encoder)
    except RuntimeError:  # an unknown tag
        config = None
    if not (config and config.hf_hub_id):
        raise UserError(f"timm has no pretrained weights for '{encoder}'. Set weights to a file, or to none.")
    return config.hf_hub_id


def _earlier_settings(folder: Path) -> dict[str, Any]:
    """The settings that rebuild the network of the run in `folder`."""
    config = open_for_init(folder).network_config
    if "encoder" not in config:
        raise UserError(f"{folder} was trained with another bundle. Fine-tune it with that bundle.")
    (height, width), second = config["size"], config.get("second_view")
    found = {"encoder": config["encoder"], "depth": config.get("depth"), "decoder_width": config.get("width")}
    views = {"second_size": second, "second_view": second[0] / height if second else 0}
    return {name: value for name, value in found.items() if value} | {"height": height, "width": width} | views
