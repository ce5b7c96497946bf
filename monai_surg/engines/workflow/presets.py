"""The recipe's choices, as a table.

For each setting that the user leaves out, the first row whose conditions all hold gives its value. A condition is one
of `CONDITIONS`, or "not" and one. Settings are chosen in this order, so a condition may rest on an earlier choice.
"""

from typing import Any

DINOV2_SMALL = "vit_small_patch14_dinov2.lvd142m"

CONDITIONS = {
    "gpu": "The run trains on a GPU",
    "thin": "One of the classes usually covers under 2% of a frame",
    "real_time": "`real_time` is set",
    "own_encoder": "`encoder` is set, or comes from `init`",
    "own_depth": "`depth` is set, or comes from `init`",
    "step_budget": "`max_steps` is set",
    "pretrained": "`weights` is not `none`, or there is an `init`",
    "transformer": "The encoder is a plain vision transformer",
    "multiscale": "That transformer takes any input size",
    "shallow": "`depth` is 6 or less",
    "decayed": "`layer_decay` is below 1",
    "windows": "`window` is below 1",
}

PRESETS: dict[str, dict[str, Any]] = {
    # At a thin class's resolution, no transformer is fast enough on a weak CPU.
    "encoder": {"real_time, thin, not own_depth": "mobilenetv3_large_100.ra_in1k", "": DINOV2_SMALL},
    "depth": {"real_time, not thin, not own_encoder": 6, "": None},
    "height": {
        "real_time, thin": 224,
        "real_time": 126,
        "gpu, thin": 448,
        "gpu": 336,
        "multiscale, thin": 238,
        "multiscale": 168,
        "thin": 224,
        "": 128,
    },
    # A CNN is cheap at full size, and its padding makes a window unlike a frame.
    "window": {"not multiscale": 1, "thin, not gpu": 0.5, "": 2 / 3},
    # A student would lose its soft labels in that phase.
    "whole_frames": {"thin, windows, not real_time": 0.08, "": 0},
    "second_view": {"multiscale, not real_time": 1.3, "": 0},
    # For each process. A broad class gains more from many small steps, through more of the encoder.
    "batch_size": {"gpu": 16, "multiscale, not thin, not real_time": 2, "": 4},
    "frozen": {"gpu": 0, "not pretrained": 0, "multiscale, not thin, not real_time": 0.25, "": 0.5},
    "layer_decay": {"pretrained, multiscale, not thin, not real_time": 0.8, "": 1},
    # At 1e-4, a few hundred steps erase what DINOv2's last blocks know. Its first ones, alone, have more to learn.
    "encoder_rate": {
        "not pretrained": 2e-3,
        "shallow": 1e-4,
        "decayed": 6e-5,
        "transformer": 2e-5,
        "real_time": 1e-3,
        "": 5e-4,
    },
    # Windows already favour small classes. With neither, an artery is never learnt; with both, it is drawn too wide.
    "rarity": {"windows": 0.1, "": 0.35},
    "logit_adjustment": {"pretrained, thin, windows, not real_time": 0.7, "": 0},
    # Only its colour and what lies around it tell an artery from a duct, so harsh views cost a thin class dearly.
    "light": {"thin": 1.0, "": 1.5},
    "cutmix": {"thin": 0.0, "": 0.5},
    "teacher_frames": {"gpu": 1, "": 0.125},
    # A teacher that follows the student makes a thin class spread, so there it is taken once, when it is good.
    "rounds": {"thin": 1, "": 0},
    "temperature": {"thin": 0.5, "": 1.0},
    "unlabelled_start": {"thin": 0.45, "": 0.15},
    "max_minutes": {"step_budget": None, "thin": 20, "": 10},
}
