"""Checking a bundle's settings before anything is built from them."""

import inspect
import math
import pydoc
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from monai_surg.data.catalogue import split_names
from monai_surg.errors import UserError, suggest

PATHS = ("dataset_dir", "unlabelled_dir", "output_dir", "cache_dir", "init", "teacher_run", "exclude")
NAMES = ("classes", "val_patients", "test_patients")
_SWITCHES = ("resume", "fixed_pool", "select_checkpoint", "fill_holes")
_MONAI_IDS = ("_meta_", "imports", "initialize", "finalize", "is_not_rank0")
_NUMBERS: list[tuple[tuple[str, ...], str, Callable[[float], bool]]] = [
    (
        ("max_steps", "batch_size", "decoder_width", "depth"),
        "a whole number from 1",
        lambda x: isinstance(x, int) and x >= 1,
    ),
    (("light", "passes", "encoder_rate"), "a number from 0", lambda x: 0 <= x < math.inf),
    (("seed", "split_seed"), "a whole number from 0", lambda x: isinstance(x, int) and x >= 0),
    (("height", "width"), "a whole number of pixels from 32", lambda x: isinstance(x, int) and x >= 32),
    (("unlabelled_fraction", "unlabelled_share", "balance", "cutmix"), "a number from 0 to 1", lambda x: 0 <= x <= 1),
    (("second_view",), "a number from 0 to 2", lambda x: 0 <= x <= 2),
    (("confidence", "frozen", "rarity", "whole_frames"), "a number from 0 to 1", lambda x: 0 <= x <= 1),
    (
        ("labelled_fraction", "patient_fraction", "threshold", "window"),
        "a number above 0, up to 1",
        lambda x: 0 < x <= 1,
    ),
    (
        ("max_minutes", "learning_rate", "unlabelled_rate", "cache_gigabytes", "val_interval", "t", "d"),
        "a number above 0",
        lambda x: 0 < x < math.inf,
    ),
]


def normalise(key: str, value: Any) -> Any:
    """Return a top-level setting in the type that it is used in, however a shell or YAML delivered it."""
    if value is None or (isinstance(value, str) and value.startswith(("$", "@"))):
        return value
    if isinstance(value, str) and key not in PATHS and value.lower() in ("null", ""):
        return None
    if key in PATHS:  # a Path is never read as an expression, and neither is what a tuple holds
        return tuple(Path(str(item)) for item in value) if isinstance(value, list | tuple) else Path(str(value))
    if key in NAMES:
        return tuple(dict.fromkeys(split_names(value if isinstance(value, list | tuple) else str(value))))
    if isinstance(value, str) and re.fullmatch(r"[\d.]+e[+-]?\d+", value, re.IGNORECASE):
        value = float(value)
    if key in _SWITCHES:
        _require(str(value).lower() in ("true", "false", "1", "0"), key, value, "true or false")
        return str(value).lower() in ("true", "1")
    if key == "precision":
        _require(value in ("auto", "float32", "bfloat16"), key, value, "auto, float32 or bfloat16")
    for keys, wanted, holds in _NUMBERS:
        if key in keys:
            _require(type(value) in (int, float) and holds(value), key, value, wanted)
    return value


def _require(holds: bool, key: str, value: Any, wanted: str) -> None:
    if not holds:
        raise UserError(f"{key} is {value!r}. Set it to {wanted}.")


def refuse_unknown_ids(config: Mapping[str, Any], declared: Mapping[str, Any]) -> None:
    """Refuse an id that the bundle does not declare and nothing refers to, or that its component does not take."""
    references = {name.replace("::", "#") for name in re.findall(r"@(\w+(?:(?:#|::)\w+)*)", repr(config))}
    for prefix, keys, known in _sections(config, {**declared, **dict.fromkeys(_MONAI_IDS)}, ""):
        for key in keys:
            if key not in known and prefix + key not in references:
                nearest = suggest(prefix + key, (prefix + name for name in known))
                raise UserError(f"The bundle has no setting '{prefix}{key}'.{nearest} Its train.yaml lists them all.")


def _sections(node: Any, declared: Any, prefix: str) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yield (prefix, keys, known keys) for each mapping whose keys can be known."""
    if isinstance(node, list):
        for index, item in enumerate(node):
            yield from _sections(item, None, f"{prefix}{index}#")
    elif isinstance(node, dict):
        if "_target_" in node:
            target = pydoc.locate(str(node["_target_"])) if "." in str(node["_target_"]) else None
            parameters = inspect.signature(target).parameters if callable(target) else {}
            if parameters and all(p.kind != p.VAR_KEYWORD for p in parameters.values()):
                yield prefix, [key for key in node if not key.startswith("_")], list(parameters)
        elif isinstance(declared, dict) and declared and not prefix.startswith("methods#"):
            yield prefix, list(node), list(declared)
        for key, value in node.items():
            yield from _sections(value, declared.get(key) if isinstance(declared, dict) else None, f"{prefix}{key}#")


def unwrap(boxed: tuple[Any]) -> Any:
    """Return a value that was put in a tuple, which is the one container that MONAI's parser does not look into."""
    return boxed[0]
