"""The choices that `surgical_anatomy` makes from the data and the device, so that the user need not."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch

from monai_surg import distributed
from monai_surg.data.dataset import input_size
from monai_surg.data.frames import read_frame
from monai_surg.data.selection import Selection
from monai_surg.errors import UserError
from monai_surg.inference.runs.run import open_run
from monai_surg.networks.encoder_decoder import architecture

logger = logging.getLogger(__name__)

_ENCODER = "vit_small_patch14_dinov2.lvd142m"
_THIN_STUDENT = "mobilenetv3_large_100.ra_in1k"  # at a thin class's resolution no transformer is real-time on a CPU
_STUDENT_DEPTH = 6
_THIN = 0.02  # of a frame: a class that usually covers less needs a finer input
# Without a thin class, and with one.
_HEIGHTS = {"scales": (168, 238), "one size": (128, 224), "gpu": (336, 448), "real time": (126, 224)}
_FINER = 1.3
_WHOLE_FRAME_RARITY = 0.4
_FEWEST_STEPS = 50
_PYRAMID_STRIDE = 32


class Recipe:
    """Each argument that is None is chosen here, and each attribute is what will be used.

    The choices depend on no measurement of time, so the same command always makes the same ones.

    Args:
        window: the share of a frame's height and width that a step learns from. Prediction takes the whole frame.
        whole_frames: the share of the budget, at its end, in which a step learns from whole frames instead.
        second_view: the scale of the mirrored view that prediction averages with, or 0 for none.
        rarity: the power of a class's rarity that weights its pixels.
        passes: how often each labelled frame is drawn before unlabelled frames are worth their time.
        init: an earlier run to fine-tune. Its network and size are kept.
        real_time: whether to choose a network that keeps up with video on a CPU, wherever it is trained.
    """

    def __init__(
        self,
        data: Selection,
        device: torch.device,
        *,
        encoder: str | None = None,
        weights: str | Path | None = None,
        depth: int | None = None,
        height: int | None = None,
        width: int | None = None,
        decoder_width: int | None = None,
        window: float | None = None,
        whole_frames: float | None = None,
        second_view: float | None = None,
        batch_size: int | None = None,
        frozen: float | None = None,
        encoder_rate: float | None = None,
        max_steps: int | None = None,
        max_minutes: float | None = None,
        rarity: float | None = None,
        light: float | None = None,
        cutmix: float | None = None,
        passes: float = 0,
        init: Path | None = None,
        real_time: bool = False,
    ) -> None:
        cuda = device.type == "cuda"
        areas = _areas(data)
        thin = any(np.median(column[column > 0]) < _THIN for column in areas.T)
        second_size = None
        if init:
            earlier = _earlier_network(init)
            encoder, decoder_width = encoder or earlier["encoder"], decoder_width or earlier.get("width")
            height, width = height or earlier["size"][0], width or earlier["size"][1]
            depth = depth or earlier.get("depth")
            if second_view is None:
                second_size = earlier.get("second_view")
                second_view = second_size[0] / earlier["size"][0] if second_size else 0
        if real_time and not encoder:
            encoder, depth = (_THIN_STUDENT, None) if thin and not depth else (_ENCODER, depth or _STUDENT_DEPTH)
        self.depth = depth
        shallow = depth is not None and depth <= _STUDENT_DEPTH
        self.decoder_width = decoder_width or 48
        self.encoder = encoder or _ENCODER
        patch, any_size = architecture(self.encoder)
        multiple = patch or _PYRAMID_STRIDE
        scales = bool(patch and any_size)  # a CNN is cheap at full size, and its padding makes a window unlike a frame
        self.window = window or (1 if not scales else 0.5 if thin and not cuda else 2 / 3)
        self.second_view = second_view if second_view is not None else _FINER * (scales and not real_time)
        if not any_size and (self.window < 1 or self.second_view not in (0, 1)):
            raise UserError(f"The encoder '{self.encoder}' takes one size only. Set window to 1 and second_view to 0.")
        # A broad class loses little when a window is zoomed out until it shows the whole frame.
        coarsest = min(self.second_view or 1, 1 if thin or shallow else self.window)
        self.zoom = [0.86 * coarsest, 1.3 if self.window < 1 else 1.4]
        kind = "real time" if real_time else "gpu" if cuda else "scales" if scales else "one size"
        wanted = height or _HEIGHTS[kind][thin]
        height, width = _rounded(wanted, multiple), width and _rounded(width, multiple)
        self.size = input_size(data.labelled, height=height, width=width, multiple=multiple)
        if init and self.size != earlier["size"]:
            raise UserError(f"{init} keeps its height and width, {earlier['size']}. Leave out those or init.")
        self.window_size = _scaled(self.size, self.window, multiple) if self.window < 1 else None
        needs_context = thin and self.window < 1 and not real_time  # a student would lose its soft labels there
        self.whole_frames = whole_frames if whole_frames is not None else 0.08 if needs_context else 0.0
        self.second_size = second_size or (_scaled(self.size, self.second_view, multiple) if self.second_view else None)
        self.weights = weights or ("none" if init else _hub_name(self.encoder))
        pretrained = bool(init) or str(self.weights).lower() != "none"
        self.batch_size = batch_size or (16 if cuda else 4) * distributed.world_size()
        self.first_unlabelled_step = round(passes * len(data.labelled) / self.batch_size / self.window**2)
        self.frozen = frozen if frozen is not None else 0.5 if pretrained and not cuda else 0.0
        # At 1e-4, a few hundred steps erase what DINOv2's last blocks know. Its first ones, alone, have more to learn.
        gentle = (1e-4 if shallow else 2e-5) if patch else (1e-3 if real_time else 5e-4)
        self.encoder_rate = encoder_rate if encoder_rate is not None else gentle if pretrained else 2e-3
        # Only its colour and what lies around it tell an artery from a duct, so harsh views cost a thin class dearly.
        self.light = light if light is not None else 1.0 if thin else 1.5
        self.cutmix = cutmix if cutmix is not None else 0.0 if thin else 0.5
        # Windows already favour small classes. Without them or weights an artery is never learnt; with both, too wide.
        self.rarity = rarity if rarity is not None else 0.1 if self.window < 1 else 0.35
        shares = areas.mean(0)
        shares = np.array([max(1 - shares.sum(), shares.min()), *shares])
        self.class_weights = (shares**-self.rarity).round(3).tolist()
        self.whole_frame_weights = (shares ** -(_WHOLE_FRAME_RARITY if rarity is None else rarity)).round(3).tolist()

        self.max_minutes = max_minutes or (None if max_steps else 20 if thin else 10)
        if not (max_steps or max_minutes):
            logger.info(
                f"No budget was given, so this run will take {self.max_minutes} minutes. Set max_minutes to change it."
            )
        if max_steps and max_steps < _FEWEST_STEPS:
            logger.warning(
                f"{max_steps} steps will test the set-up but learn next to nothing. A model needs a few hundred."
            )


def _rounded(pixels: float, multiple: int) -> int:
    return max(round(pixels / multiple), 2) * multiple


def _scaled(size: list[int], scale: float, multiple: int) -> list[int]:
    return [_rounded(side * scale, multiple) for side in size]


def _areas(data: Selection) -> np.ndarray:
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


def _earlier_network(folder: Path) -> dict[str, Any]:
    config = open_run(folder).network_config
    if "encoder" not in config:
        raise UserError(f"{folder} was trained with another bundle. Fine-tune it with that bundle.")
    return config
