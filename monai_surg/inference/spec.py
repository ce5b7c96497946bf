"""What a trained model needs besides its weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from monai_surg.inference.familiarity import Familiarity


@dataclass(frozen=True)
class ModelSpec:
    """How frames enter a model and how its output becomes a mask.

    Args:
        classes: the outputs after the background. Class i is value i + 1 in a mask.
        size: the (height, width) to which a frame's field of view is resized.
        parts: for an output that merges classes of the data, their names.
        threshold: the probability that a one-class model must pass. Several classes compete by argmax.
        fill_holes: whether background that a class encloses becomes that class.
        familiarity: what the training frames look like to the model, if it has learnt that.
    """

    classes: tuple[str, ...]
    size: tuple[int, int]
    parts: Mapping[str, tuple[str, ...]] | None = None
    threshold: float = 0.5
    fill_holes: bool = False
    familiarity: Familiarity | None = field(default=None, repr=False)  # stored keys hash the repr

    def parts_of(self, name: str) -> tuple[str, ...]:
        """The classes of the data that an output stands for."""
        return (self.parts or {}).get(name, (name,))

    @property
    def data_classes(self) -> tuple[str, ...]:
        """The classes of the data that all the outputs stand for."""
        return tuple(part for name in self.classes for part in self.parts_of(name))

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> ModelSpec:
        """Read the fields that a run's metadata holds."""
        parts = {name: tuple(members) for name, members in (fields.get("parts") or {}).items()}
        familiarity = Familiarity.from_json(fields["familiarity"]) if fields.get("familiarity") else None
        read = {"classes": tuple(fields["classes"]), "size": tuple(fields["size"]), "familiarity": familiarity}
        return cls(**{**fields, **read, "parts": parts})


def merged_spec(classes: Sequence[str], size: Sequence[int], *, threshold: float = 0.5) -> ModelSpec:
    """The spec of a model with one output for all of `classes`, named like `cystic_duct+cystic_artery`."""
    name = "+".join(classes)
    return ModelSpec((name,), (size[0], size[1]), {name: tuple(classes)}, threshold)
