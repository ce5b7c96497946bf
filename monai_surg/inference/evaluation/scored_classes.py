"""What is scored: a model's outputs, and unions of them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from monai_surg.data.catalogue import class_key
from monai_surg.errors import UserError
from monai_surg.inference.spec import ModelSpec

Together = Sequence[str] | Sequence[Sequence[str]]
"""The names of outputs whose union is scored too, or several such lists."""

_CRITICAL_STRUCTURES = ("cystic duct", "cystic artery")


class ScoredClass(NamedTuple):
    """The values that a class has in the model's masks, and the classes of the data that it stands for."""

    values: tuple[int, ...]
    parts: tuple[str, ...]

    def select(self, mask: np.ndarray) -> np.ndarray:
        return reduce(np.logical_or, (mask == value for value in self.values))


def outputs_of(spec: ModelSpec) -> dict[str, tuple[str, ...]]:
    """For each output of a model, the classes of the data that it stands for."""
    return {name: spec.parts_of(name) for name in spec.classes}


def scored_classes(outputs: Mapping[str, Sequence[str]], together: Together = ()) -> dict[str, ScoredClass]:
    """Number `outputs` from 1, and add their unions. That of cystic duct and artery is always added."""
    classes = {name: ScoredClass((value,), tuple(parts)) for value, (name, parts) in enumerate(outputs.items(), 1)}
    spelling = {class_key(name): name for name in outputs}
    groups: list[Any] = [together] if together and isinstance(together[0], str) else list(together)
    if all(class_key(name) in spelling for name in _CRITICAL_STRUCTURES):
        groups.append(_CRITICAL_STRUCTURES)
    for group in groups:
        for name in group:
            if class_key(name) not in spelling:
                raise UserError(f"The model has no class '{name}' to score together. It has: {', '.join(outputs)}.")
        members = list(dict.fromkeys(spelling[class_key(name)] for name in group))
        values = tuple(sorted(classes[member].values[0] for member in members))
        if all(values != known.values for known in classes.values()):
            classes["+".join(members)] = ScoredClass(values, tuple(p for m in members for p in outputs[m]))
    return classes


def in_common(models: Iterable[Mapping[str, Sequence[str]]], only: str | None = None) -> list[tuple[str, ...]]:
    """Return, for each class that all models find, its name in each. A model maps its classes to their parts.

    A union is left out where the models share its members. `only` picks one class or union by any of its names.
    """
    named = [{frozenset(map(class_key, parts)): name for name, parts in model.items()} for model in models]
    shared = {key: tuple(names[key] for names in named) for key in named[0] if all(key in names for names in named)}
    if not shared:
        found = "; ".join(", ".join(names.values()) for names in named)
        raise UserError(f"The models have no class in common: they find {found}. Give models of the same class.")
    if only is None:
        return [names for key, names in shared.items() if not any(other < key for other in shared)]
    chosen = [names for names in shared.values() if class_key(only) in map(class_key, names)]
    if not chosen:
        raise UserError(f"The models share no class '{only}'. Choose from {', '.join(n[0] for n in shared.values())}.")
    return chosen
