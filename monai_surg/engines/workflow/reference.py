"""The page of settings, in Markdown, made from their declarations and the recipe's presets."""

from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import BaseModel

from monai_surg.engines.workflow.presets import CONDITIONS, PRESETS
from monai_surg.engines.workflow.settings import BundleSettings, RecipeSettings, RunSettings, allowed_values, defaults

_TITLES: dict[type[BaseModel], str] = {
    RunSettings: "Every bundle",
    RecipeSettings: "The default recipe",
    BundleSettings: "Bundle by bundle",
}
_INTRODUCTION = """# Settings

Give a setting as `--set NAME=VALUE` to `monai-surg`, as `--NAME VALUE` to `monai.bundle`, or as a keyword to
`monai_surg.engines.train`. Any other id of a bundle's `train.yaml` can be overridden in the same way, nested ones too,
such as `noise#degrees`. An id that the bundle does not know is refused. `monai-surg settings` prints this page."""


def settings_page() -> str:
    """The text of `docs/settings.md`."""
    parts = [_INTRODUCTION]
    for group, title in _TITLES.items():
        rows = [
            (f"`{name}`", allowed_values(name), _shown(default), group.model_fields[name].description or "")
            for name, default in defaults(group).items()
        ]
        parts += [f"## {title}", group.__doc__ or "", _table(("Setting", "Takes", "Default", "Meaning"), rows)]
    choices = [
        (f"`{name}`", "; ".join(f"{when or 'otherwise'}: {_shown(value) or 'none'}" for when, value in rows.items()))
        for name, rows in PRESETS.items()
    ]
    parts += ["## What the recipe chooses", "The first case that holds decides. `batch_size` is for each process."]
    parts += [_table(("Setting", "Cases"), choices), _table(("Condition", "Holds when"), CONDITIONS.items())]
    return "\n\n".join(parts) + "\n"


def _shown(value: Any) -> str:
    if value is None or value == {}:
        return ""
    return f"`{value:.3g}`" if isinstance(value, float) else f"`{str(value).lower()}`"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
