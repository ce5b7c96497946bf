"""Refusing mistyped overrides, which MONAI accepts without a word."""

import inspect
import pydoc
import re
from annotationlib import Format
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from monai_surg.errors import UserError, suggest

_MONAI_IDS = ("_meta_", "imports", "initialize", "finalize", "is_not_rank0")


def unknown_id(key: str, known: Iterable[str]) -> UserError:
    """The error for an id that is none of the `known` ones."""
    return UserError(
        f"The bundle has no setting '{key}'.{suggest(key, known)} `monai-surg settings` and its train.yaml list them."
    )


def refuse_unknown_ids(config: Mapping[str, Any], declared: Mapping[str, Any]) -> None:
    """Refuse an id that the bundle does not declare and nothing refers to, or that its component does not take."""
    references = {name.replace("::", "#") for name in re.findall(r"@(\w+(?:(?:#|::)\w+)*)", repr(config))}
    for prefix, keys, known in _sections(config, {**declared, **dict.fromkeys(_MONAI_IDS)}, ""):
        for key in keys:
            if key not in known and prefix + key not in references:
                raise unknown_id(prefix + key, (prefix + name for name in known))


def _sections(node: Any, declared: Any, prefix: str) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yield (prefix, keys, known keys) for each mapping whose keys can be known."""
    if isinstance(node, list):
        for index, item in enumerate(node):
            yield from _sections(item, None, f"{prefix}{index}#")
    elif isinstance(node, dict):
        if "_target_" in node:
            target = pydoc.locate(str(node["_target_"])) if "." in str(node["_target_"]) else None
            parameters = (
                inspect.signature(target, annotation_format=Format.STRING).parameters if callable(target) else {}
            )
            if parameters and all(p.kind != p.VAR_KEYWORD for p in parameters.values()):
                yield prefix, [key for key in node if not key.startswith("_")], list(parameters)
        elif isinstance(declared, dict) and declared and not prefix.startswith("methods#"):
            yield prefix, list(node), list(declared)
        for key, value in node.items():
            yield from _sections(value, declared.get(key) if isinstance(declared, dict) else None, f"{prefix}{key}#")
