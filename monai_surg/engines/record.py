"""What a run records of itself. None of it names a file or a patient."""

from functools import reduce
from typing import Any

from monai_surg.data.checks.frame_hashes import FrameHashes
from monai_surg.data.patients.names import pseudonyms
from monai_surg.data.selection import Selection
from monai_surg.engines.final_model import NO_SCORE
from monai_surg.engines.start import Inherited
from monai_surg.inference.evaluation.scores import Scores, over_patients


def data_parameters(data: Selection) -> dict[str, Any]:
    """The parameters that describe a run's data."""
    return {
        "data.classes": ",".join(data.classes),
        "data.fingerprint": data.fingerprint,
        "data.labelled_frames": len(data.labelled),
        "data.unlabelled_frames": len(data.unlabelled),
        "data.validation_frames": len(data.validation),
    }


def training_record(
    data: Selection,
    scores: Scores | None,
    *,
    inherited: Inherited,
    steps: int,
    unlabelled_used: int,
    selected_on_validation: bool,
) -> dict[str, Any]:
    """The patients, the scores and the model card's summary of them.

    Args:
        data: the run's frames.
        scores: those of the validation patients, if it has any.
        inherited: what the model knows through earlier runs.
        unlabelled_used: how many of the unlabelled frames were in a batch.
    """
    roles = {"train": (*data.labelled, *data.unlabelled), "val": data.validation, "test": data.test}
    patients = {role: sorted(pseudonyms(r.patient for r in records).values()) for role, records in roles.items()}
    patients["train"] = sorted({*patients["train"], *inherited.patients})
    dice = ", ".join(_with_interval(name, scores) for name in mean_dice(scores)) if scores else ""
    count = len(patients["val"])
    cohort = (
        f"as the mean (95% interval) over {count} validation patients" if count > 1 else "on one validation patient"
    )
    caveat = ", who also chose the checkpoint, which flatters it" if selected_on_validation else ""
    caveat += ", whom an earlier run may have trained on" * inherited.doubtful
    pool = f" and {unlabelled_used} of {len(data.unlabelled)} unlabelled ones" if data.unlabelled else ""
    return {
        "steps": steps,
        "unlabelled_frames_used": unlabelled_used,
        "fingerprint": data.fingerprint,
        "patients": patients,
        "frame_hashes": reduce(FrameHashes.after, inherited.hashes, data.frame_hashes()).stored(),
        "selected_on_validation": selected_on_validation,
        "summary": {
            "trained": f"{steps} steps on {len(data.labelled)} labelled frames{pool}",
            "Dice": f"{dice}, {cohort}{caveat}" if scores else NO_SCORE,
        },
        "scores": scores.flat() if scores else {},
        "patient_scores": scores.shareable() if scores else None,
    }


def _with_interval(name: str, scores: Scores) -> str:
    dice = over_patients(scores.patients.loc[scores.patients["class"] == name, "dice"], "dice")
    return f"{name} {dice['mean']:.3f}" + (
        f" ({dice['low']:.3f} to {dice['high']:.3f})" if dice["sd"] is not None else ""
    )


def mean_dice(scores: Scores) -> dict[str, float]:
    """The mean Dice over patients, for each class where it is defined."""
    classes = scores.summary()["classes"]
    return {name: each["dice"]["mean"] for name, each in classes.items() if each and each["dice"]["mean"] is not None}
