"""One run from start to end: cache, train each stage, score, and write the bundle."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn

from monai_surg import ranks
from monai_surg.data.datalist import save_datalist
from monai_surg.data.dataset import CachedFrames
from monai_surg.data.pseudonyms import pseudonyms
from monai_surg.data.selection import Selection
from monai_surg.engines.budget import Budget, StageClock
from monai_surg.engines.checkpoints import Checkpoints
from monai_surg.engines.config import RunningConfig
from monai_surg.engines.machine import faster_precision, tune
from monai_surg.engines.output import OutputFolder
from monai_surg.engines.trainer import StepTrainer
from monai_surg.engines.validator import Validator
from monai_surg.errors import UserError
from monai_surg.handlers.tracking import Tracker
from monai_surg.inference.run_writer import save_run
from monai_surg.inference.scores import Scores
from monai_surg.progress import say


def run_training(
    *,
    config: RunningConfig,
    data: Selection,
    dataset: CachedFrames,
    stages: Sequence[StepTrainer],
    validator: Validator,
    budget: Budget,
    output: OutputFolder,
    tracker: Tracker,
    ship: str = "student",
    score_all: bool = False,
    precision: str = "auto",
    selected_on_validation: bool = False,
) -> None:
    """Run `stages` in turn, dividing the budget by their shares, and write the last one's network as a bundle.

    Args:
        dataset: the labelled frames, whose cache is trimmed once it is filled.
        ship: which of the last stage's networks is the model: "student" or "teacher".
        score_all: whether its other network is scored at the end too.
        selected_on_validation: whether a handler picks the checkpoint on the validation patients.
    """
    last = stages[-1]
    scored = {ship: last.networks[ship]} | (last.networks if score_all else {})
    tune(last.state.device)
    if precision == "auto":
        frames = sum(count for _, count in last.batches.sources) // ranks.count()
        precision = faster_precision(last.network, dataset.size, frames)
    settings = config.settings() | _describe(data)
    checkpoints = Checkpoints(output.private / "state.pt", stages, budget)

    if not output.finished:
        _fill_cache(stages, dataset, budget)
        if math.isfinite(budget.seconds):
            validator.reserve(budget, scored)
            if budget.spent + budget.reserve > budget.seconds and not checkpoints.path.exists():
                raise UserError(
                    f"Starting, caching and scoring take about {budget.spent + budget.reserve:.0f} seconds, which "
                    "leaves none of the budget for training. Raise max_minutes, or give a budget in steps."
                )
    with output.claim(settings, {"precision": precision}) as choices, checkpoints.catching_signals():
        if output.finished:
            say(f"{output.path} has already finished.")
            if ranks.is_first():  # a kill may have come between the model and these
                checkpoints.path.unlink(missing_ok=True)
                with tracker.open(output.private, "", {}, budget):
                    pass
            return
        checkpoints.restore()
        settings |= {"precision_used": choices["precision"], "device_used": last.state.device.type}
        name = f"{config.bundle} {settings['method']}"
        with tracker.open(output.private, name, settings, budget) if ranks.is_first() else nullcontext():
            if ranks.is_first():
                save_datalist(data.catalogue(), output.private / "datalist.json")
            _train(stages, budget, getattr(torch, choices["precision"]), tracker, checkpoints)
            scores = validator.score(scored, validator.records)
            steps = sum(stage.state.iteration for stage in stages)
            if ranks.is_first():
                _log(tracker, scores, ship, steps, budget)
                facts = {"bundle": config.bundle, "settings": settings, "steps": steps}
                facts |= {"mlflow_run_id": tracker.run_id(budget), "selected_on_validation": selected_on_validation}
                _write(output, scored[ship], config, validator, data, scores[ship], facts)
                checkpoints.path.unlink()


def _describe(data: Selection) -> dict[str, Any]:
    return {
        "data.classes": ",".join(data.classes),
        "data.fingerprint": data.fingerprint,
        "data.labelled_frames": len(data.labelled),
        "data.unlabelled_frames": len(data.unlabelled),
        "data.validation_frames": len(data.validation),
    }


def _fill_cache(stages: Sequence[StepTrainer], dataset: CachedFrames, budget: Budget) -> None:
    deadline = budget.caching_deadline()
    for stage in stages:
        stage.batches.fill(deadline)
    if ranks.is_first():
        dataset.cache.trim()


def _train(
    stages: Sequence[StepTrainer], budget: Budget, precision: torch.dtype, tracker: Tracker, checkpoints: Checkpoints
) -> None:
    shares = [stage.share / sum(other.share for other in stages) for stage in stages]
    for index, stage in enumerate(stages):
        if stage.state.progress < 1:
            stage.clock, stage.precision = StageClock(budget, shares[index], sum(shares[index + 1 :])), precision
            with tracker.stage(stage.name) if len(stages) > 1 else nullcontext():
                stage.run()
                checkpoints.stage_ended()


def _log(tracker: Tracker, scores: Mapping[str, Scores], ship: str, steps: int, budget: Budget) -> None:
    named = {"val": scores[ship], **scores}
    metrics = {f"{name}/{key}": value for name, each in named.items() for key, value in each.flat().items()}
    tracker.log(metrics | {"steps": steps, "minutes": budget.spent / 60}, steps)
    tracker.tag(scores[ship].tags())


def _write(
    output: OutputFolder,
    network: nn.Module,
    config: RunningConfig,
    validator: Validator,
    data: Selection,
    scores: Scores,
    facts: dict[str, Any],
) -> None:
    roles = {"train": (*data.labelled, *data.unlabelled), "val": data.validation, "test": data.test}
    patients = {role: sorted(pseudonyms(r.patient for r in records).values()) for role, records in roles.items()}
    flat, classes = scores.flat(), scores.summary()["classes"]
    dice = {name: classes[name]["dice"]["mean"] for name in classes if classes[name] and classes[name]["dice"]}
    result = ", ".join(f"{name} {value:.3f}" for name, value in dice.items() if value is not None)
    caveat = " They also chose the checkpoint, which flatters it." if facts["selected_on_validation"] else ""
    summary = {
        "trained": f"{facts['bundle']}, {facts['steps']} steps on {len(data.labelled)} labelled frames",
        "Dice": f"{result}, as the mean over {len(patients['val'])} validation patients.{caveat}",
    }
    training = facts | {"fingerprint": data.fingerprint, "patients": patients, "summary": summary, "scores": flat}
    scores.save(output.private / "scores")
    training["patient_scores"] = scores.shareable()
    save_run(output.path, network, config.component("network_def"), validator.spec, training)
    say(f"Wrote {output.path} after {facts['steps']} steps. Dice: {summary['Dice']}")
    collapsed = [name for name in validator.spec.classes if dice.get(name) == 0]
    if collapsed:
        say(f"The model never finds {', '.join(collapsed)}. Train for longer, or outline more frames that show it.")
