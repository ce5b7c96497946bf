"""Class names, and the lists that give each pixel value one."""

import re
from pathlib import Path
from typing import Any

from monai_surg.data.catalogue import BACKGROUND, class_key
from monai_surg.data.masks import show_values
from monai_surg.errors import UserError
from monai_surg.media.images import COLOUR
from monai_surg.media.limits import require_few_classes

_BACKGROUNDS = {"background", "blackbackground", "backgroundtissue", "bg", "clearlabel"}
_UNSURE_AT_ZERO = {"unlabelled", "unlabeled", "void", "notannotated"}
_IGNORED = {"ignore", "ignored", *_UNSURE_AT_ZERO}


def meaning(name: str) -> str | None:
    """Return `BACKGROUND`, None for a name like "ignore", or else the name as a class.

    A MONAI config would evaluate a leading $, @ or %, and commas separate names on a command line: those are dropped.
    """
    cleaned = " ".join(name.replace(",", " ").split()).lstrip("$@% ") or "unnamed"
    key = class_key(cleaned)
    return BACKGROUND if key in _BACKGROUNDS else None if key in _IGNORED else cleaned


def colour_value(red: int, green: int, blue: int) -> int:
    """The pixel value of a colour. A channel outside 0 to 255 is a `ValueError`."""
    return COLOUR + int.from_bytes(bytes((red, green, blue)))


def value_table(path: Path, pairs: list[tuple[int, str]]) -> dict[int, str | None]:
    """Check (value, name) pairs, and give each value its meaning."""
    if not pairs:
        raise UserError(f"{path} names no class. List the classes in it, or export it again.")
    table: dict[int, str | None] = {}
    for value, name in sorted(pairs, key=lambda pair: min(pair[0], COLOUR)):
        if class_key(table.setdefault(value, meaning(name)) or "") != class_key(meaning(name) or ""):
            raise UserError(f"{path} gives {show_values([value])} to both '{table[value]}' and '{name}'. Keep one.")
    require_few_classes(path, len(set(table.values()) - {BACKGROUND, None}))
    zero = next((name for value, name in pairs if value == 0), "")
    if class_key(zero) in _UNSURE_AT_ZERO and BACKGROUND not in table.values():
        raise UserError(
            f"{path} calls 0 '{zero}', which could mean none of the classes, or not annotated. "
            "Call it 'background' for the first, or 'ignore' for the second."
        )
    return table


def parse_class_list(path: Path, content: Any) -> dict[int, str | None]:
    """Read {name: value}, {value: name}, a list of names from 0, or a list of {"name", "value"}.

    A value may be a colour, as [r, g, b] or "#rrggbb".
    """
    if isinstance(content, dict):
        content = next((v for k, v in content.items() if k.lower() in ("labels", "classes") and _is_list(v)), content)
    try:
        pairs = _pairs(path, content)
    except (TypeError, ValueError, StopIteration, AttributeError) as error:
        raise UserError(
            f'{path} is not a list of classes ({error}). Write it like {{"background": 0, "liver": 1}}.'
        ) from error
    return value_table(path, pairs)


def _is_list(content: Any) -> bool:
    return isinstance(content, dict) or (isinstance(content, list) and not any(isinstance(x, int) for x in content))


def _pairs(path: Path, content: Any) -> list[tuple[int, str]]:
    if not content or not isinstance(content, dict | list):
        raise ValueError("it names none")
    if isinstance(content, dict):
        if all(key.strip().isdigit() and isinstance(name, str) for key, name in content.items()):
            return [(int(key), name) for key, name in content.items()]
        return [(_value(value), name) for name, value in content.items()]
    if all(isinstance(name, str) for name in content):
        if meaning(content[0]) not in (BACKGROUND, None):
            raise UserError(
                f"{path} lists names alone, so '{content[0]}' could be 0 or 1. "
                f'Put "background" first, or write it like {{"{content[0]}": 1}}.'
            )
        return list(enumerate(content))
    keys = ("value", "id", "idx", "index", "color", "colour")
    return [(_value(next(item[key] for key in keys if key in item)), item.get("name").strip()) for item in content]


def _value(written: Any) -> int:
    if isinstance(written, list):
        return colour_value(*written)
    text = str(written).strip()
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return COLOUR + int(text[1:], 16)
    if not re.fullmatch(r"[0-9]{1,5}(\.0+)?", text):
        raise ValueError(f"{written!r} is neither a whole number from 0 up nor a colour")
    return int(float(text))
