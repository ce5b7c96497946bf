"""Every setting of the bundles, declared once with its type, range, default and meaning.

Validation, the record of a run and the table in the docs all follow from these declarations. A setting that is
excluded names a person or a place, or says where and when a run happens, so it is never recorded.
"""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from monai_surg.data.catalogue import split_names
from monai_surg.errors import UserError


def _paths(value: Any) -> Any:
    """MONAI's parser reads neither a `Path` nor what a tuple holds as an expression."""
    if isinstance(value, list | tuple):
        return tuple(Path(str(item)) for item in value)
    return None if value is None else Path(str(value))


def _names(value: Any) -> Any:
    if value is None:
        return None
    return tuple(dict.fromkeys(split_names(value if isinstance(value, list | tuple) else str(value))))


def _no_truth_value(value: Any) -> Any:
    return str(value) if isinstance(value, bool) else value


_AS_PATHS, _AS_NAMES, _NUMERIC = map(BeforeValidator, (_paths, _names, _no_truth_value))
Paths = Annotated[Path | tuple[Path, ...] | None, _AS_PATHS, Field(title="a path", exclude=True)]
Names = Annotated[tuple[str, ...] | None, _AS_NAMES, Field(title="names, with commas")]
Count = Annotated[int, Field(ge=1), _NUMERIC]
Whole = Annotated[int, Field(ge=0), _NUMERIC]
Pixels = Annotated[int, Field(ge=32), _NUMERIC]
Share = Annotated[float, Field(ge=0, le=1), _NUMERIC]
Fraction = Annotated[float, Field(gt=0, le=1), _NUMERIC]
Positive = Annotated[float, Field(gt=0), _NUMERIC]
NonNegative = Annotated[float, Field(ge=0), _NUMERIC]
Scale = Annotated[float, Field(ge=0, le=2), _NUMERIC]


class _Declarations(BaseModel):
    model_config = ConfigDict(
        use_attribute_docstrings=True, allow_inf_nan=False, coerce_numbers_to_str=True, extra="forbid", defer_build=True
    )


class RunSettings(_Declarations):
    """Settings of every bundle."""

    dataset_dir: Paths = None
    """The labelled data, or a list of several sets."""
    output_dir: Paths = None
    """A new or empty folder for the run."""
    classes: Names = None
    """The classes to find. Others count as background. By default, the bundle's own or all that the masks show."""
    merged: bool = False
    """Give the model one output for all of `classes`. Only masks that cover them all are used."""
    unlabelled_dir: Paths = None
    """Videos or frames without masks."""
    unlabelled_rate: Positive = 1
    """The frames a second to take from those videos."""
    exclude: Paths = None
    """A table of the times in those videos to keep out."""
    labelled_fraction: Fraction = 1
    """Of each patient's masks, and at least one. Frames that lose theirs join the unlabelled pool."""
    unlabelled_fraction: Share = 1
    """Of the whole unlabelled pool."""
    patient_fraction: Fraction = 1
    """Of the training patients."""
    fixed_pool: bool = False
    """Put every training frame in the unlabelled pool too, so that the pool is the same for any `labelled_fraction`."""
    val_patients: Names = Field(None, exclude=True)
    """The validation patients, in place of the data's own."""
    test_patients: Names = Field(None, exclude=True)
    """Patients to keep out of training and validation, besides the data's own test patients."""
    all_patients: bool = False
    """Train a final model on every labelled patient outside the test set. It has no score of its own."""
    cross_validation: Paths = None
    """The folder of a `study folds`, whose score the card of such a model quotes."""
    split_seed: Whole = 0
    """Seeds the split of data that has none."""
    data_options: dict[str, Any] = Field({}, exclude=True, title="a mapping")
    """How to read the data, as `--data NAME=VALUE` gives it."""
    max_steps: Count | None = None
    """A budget in optimiser steps."""
    max_minutes: Positive | None = None
    """A budget for the whole run, scoring included. With both budgets, the first reached ends the run."""
    started: Positive | None = Field(None, exclude=True)
    """When those minutes began, in seconds since 1970. By default, when the command or the call did."""
    seed: Whole = 0
    """Seeds the weights, the fractions, the sampling and the augmentation."""
    device: Any = Field("auto", exclude=True, title="auto, cpu, cuda or cuda:N")
    """`auto` is a GPU when torch can compute on one."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` times float32 against the half precision that the hardware has, once, and remembers the faster."""
    select_checkpoint: bool = False
    """Ship the weights with the lowest validation loss, not the last. That flatters the validation score."""
    init: Paths = None
    """A run of the same network and size to fine-tune. Classes that it knew keep their output weights."""
    resume: bool = Field(False, exclude=True)
    """Go on with the interrupted run in `output_dir`."""
    cache_dir: Paths = None
    """Where to keep decoded frames, in place of your cache folder."""
    cache_gigabytes: Positive = Field(20, exclude=True)
    """Past this size, the least recently used frames leave the cache."""
    tracking_uri: str | None = Field(None, exclude=True)
    """The MLflow store. By default `MLFLOW_TRACKING_URI`, or else `mlflow.db` in the current folder."""
    experiment_name: str = Field("monai-surg", exclude=True)
    """The MLflow experiment."""
    run_name: str | None = Field(None, exclude=True)
    """The run's name in MLflow."""
    parent_run_id: str | None = Field(None, exclude=True)
    """An MLflow run to nest this one in."""


class RecipeSettings(_Declarations):
    """Settings of `surgical_anatomy`. Those without a default are chosen from the data and the device."""

    real_time: bool = False
    """Choose a network small enough for a weak device, wherever it is trained. `distil` sets this."""
    encoder: str | None = None
    """Any timm architecture that gives out its feature maps, or the name of a surgical foundation model."""
    weights: str | Path | None = Field(None, title="a hub name, a file, or none")
    """The encoder's starting weights. By default, timm's for `encoder`."""
    depth: Count | None = None
    """How many of a transformer's blocks to keep, from the first."""
    decoder_width: Count = 48
    """The decoder's channels."""
    height: Pixels | None = None
    """The height to which frames are resized."""
    width: Pixels | None = None
    """Their width. By default it keeps the aspect ratio of the field of view."""
    window: Fraction | None = None
    """The share of a frame's height and width that a step learns from. Prediction takes the whole frame."""
    whole_frames: Share | None = None
    """The share of the budget, at its end, that learns from whole frames instead."""
    second_view: Scale | None = None
    """The scale of a mirrored view that prediction averages with, or 0 for none."""
    batch_size: Count | None = None
    """The frames that the student learns from in a step, over all processes. `distil` adds as many unlabelled ones."""
    frozen: Share | None = None
    """The share of a transformer's blocks, from the first, that do not learn."""
    encoder_rate: NonNegative | None = None
    """The encoder's learning rate."""
    layer_decay: Fraction | None = None
    """Each block of a transformer learns at this times the rate of the next."""
    rarity: Share | None = None
    """A class's pixels weigh its share of the frame to the minus this power."""
    logit_adjustment: NonNegative | None = None
    """How far the logits of rare classes are raised at the end, once the labelled frames have been seen many times."""
    light: NonNegative | None = None
    """The strength of the random changes of light and colour."""
    cutmix: Share | None = None
    """The probability of CutMix."""
    teacher_frames: Positive | None = None
    """The unlabelled frames that the teacher labels in a step, on average."""
    rounds: Whole | None = None
    """How many times the teacher that labels them is renewed from the moving average. With 0, in every step."""
    temperature: Positive | None = None
    """Divides the teacher's logits. Below 1, it sharpens the soft labels."""
    unlabelled_start: Share | None = None
    """The share of the budget before which unlabelled frames are not used."""
    passes: NonNegative = 15
    """How often windows cover each labelled frame before unlabelled frames are used."""


class BundleSettings(_Declarations):
    """Settings that only some bundles have, or for which each has its own default in its `train.yaml`."""

    method: str | None = None
    """An entry of the bundle's `methods`."""
    learning_rate: Positive | None = None
    """The optimiser's rate, for all but a pretrained encoder."""
    val_interval: Positive | None = None
    """The share of the budget between two looks at the validation patients."""
    balance: Share | None = None
    """0 draws every frame equally often, and 1 every patient."""
    confidence: Share | None = None
    """The probability from which the teacher's pixel supervises the student."""
    fill_holes: bool | None = None
    """Give background that a class encloses to that class. This also covers an instrument that lies on it."""
    teacher_run: Paths = None
    """The run that a student is distilled from."""
    unlabelled_share: Share | None = None
    """The share of a batch that is unlabelled."""
    threshold: Fraction | None = None
    """The probability that a one-class model must pass."""
    t: Positive | None = None
    """The side of label relaxation's dilation, in pixels at a frame height of 480."""
    d: Positive | None = None
    """The distance over which a relaxed label rises, in the same pixels."""


class Settings(RunSettings, RecipeSettings, BundleSettings):
    """All the declared settings."""


PATHS = tuple(name for name, field in Settings.model_fields.items() if _AS_PATHS in field.metadata)
NAMES = tuple(name for name, field in Settings.model_fields.items() if _AS_NAMES in field.metadata)
UNRECORDED = frozenset(name for name, field in Settings.model_fields.items() if field.exclude)


def defaults(group: type[BaseModel]) -> dict[str, Any]:
    """Each setting of a group, with its default."""
    return {name: field.get_default() for name, field in group.model_fields.items()}


def normalise(key: str, value: Any) -> Any:
    """Check a top-level id, and return it in its declared type, however a shell or YAML delivered it.

    References, expressions and ids that are not declared here are returned as they are.
    """
    if isinstance(value, str) and key not in PATHS and value.lower() in ("null", ""):
        return () if (key, value) == ("val_patients", "") else None  # "nobody" is not "the data's own"
    if value is None or _is_wiring(value):
        return value
    if key not in Settings.model_fields:
        return _as_number(value)
    try:
        return getattr(Settings(**{key: value}), key)
    except ValidationError as error:
        raise UserError(f"{key} is {value!r}. Set it to {allowed_values(key)}.") from error


def allowed_values(key: str) -> str:
    """Say what a setting takes, as in "a number from 0 up to 1"."""
    if title := Settings.model_fields[key].title:
        return title
    schema = Settings.model_json_schema()["properties"][key]
    schema = schema.get("anyOf", [schema])[0]
    if "enum" in schema:
        return f"{', '.join(schema['enum'][:-1])} or {schema['enum'][-1]}"
    kinds = {"integer": "a whole number", "number": "a number", "boolean": "true or false", "string": "text"}
    bounds = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "up to"}
    return " ".join([kinds[schema["type"]], *(f"{word} {schema[b]:g}" for b, word in bounds.items() if b in schema)])


def _is_wiring(value: Any) -> bool:
    return value.startswith(("$", "@")) if isinstance(value, str) else isinstance(value, dict) and "_target_" in value


def _as_number(value: Any) -> Any:
    """YAML reads 1e-4 as text."""
    return float(value) if isinstance(value, str) and re.fullmatch(r"[\d.]+e[+-]?\d+", value, re.IGNORECASE) else value
