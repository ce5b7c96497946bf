"""One run from start to end: cache, train each stage, score, and write the bundle."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from monai_surg import distributed
from monai_surg.data.datalist import save_datalist
from monai_surg.data.dataset import CachedFrames
from monai_surg.data.hashing import sampled_digest
from monai_surg.data.selection import Selection
from monai_surg.engines.budget import Budget, StageClock
from monai_surg.engines.checkpoints import Checkpoints
from monai_surg.engines.machine import faster_precision, tune
from monai_surg.engines.output import OutputFolder
from monai_surg.engines.record import data_facts, mean_dice, result_facts
from monai_surg.engines.start import inherited_patients
from monai_surg.engines.trainer import StepTrainer
from monai_surg.engines.validator import Validator
from monai_surg.engines.workflow.config import RunningConfig
from monai_surg.handlers.tracking import Tracker
from monai_surg.inference.evaluation.scores import Scores
from monai_surg.inference.runs.run import open_run
from monai_surg.inference.runs.writer import save_run

logger = logging.getLogger(__name__)

_COLLAPSED = 0.02  # Dice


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
    learns_from: Sequence[Path | None] = (),
    ship: str = "student",
    score_all: bool = False,
    precision: str = "auto",
    window: Sequence[int] | None = None,
    selected_on_validation: bool = False,
) -> None:
    """Run `stages` in turn, dividing the budget by their shares, and write the last one's network as a bundle.

    Args:
        dataset: the labelled frames, whose cache is trimmed once it is filled.
        learns_from: the earlier runs that this one starts from or is taught by.
        ship: which of the last stage's networks is the model: "student" or "teacher".
        score_all: whether its other network is scored at the end too.
        window: the (H, W) that a step learns from, if that is not the frames' whole size.
        selected_on_validation: whether a handler picks the checkpoint on the validation patients.
    """
    last = stages[-1]
    scored = {ship: last.networks[ship]} | (last.networks if score_all else {})
    inherited = inherited_patients(learns_from, data)
    tune(last.state.device)
    if precision == "auto":
        frames = sum(count for _, count in last.batches.sources) // distributed.world_size()
        precision = faster_precision(last.network, tuple(window or dataset.size), frames)
    settings = config.settings() | data_facts(data) | {"size": list(dataset.size)}
    settings["earlier_weights"] = [sampled_digest(open_run(folder).weights) for folder in learns_from if folder]
    checkpoints = Checkpoints(output.private / "state.pt", stages, budget)

    if not output.finished:
        _fill_cache(stages, dataset, budget)
        if math.isfinite(budget.seconds):
            validator.reserve(budget, scored)
            if not checkpoints.path.exists():
                budget.require_time_to_train()
    with output.claim(settings, {"precision": precision}) as choices, checkpoints.catching_signals():
        if output.finished:
            logger.info(f"{output.path} has already finished.")
            if distributed.is_rank_zero():  # a kill may have come between the model and these
                checkpoints.path.unlink(missing_ok=True)
                with tracker.open(output.private, "", {}, budget):
                    pass
            return
        checkpoints.restore()
        settings |= {"precision_used": choices["precision"], "device_used": last.state.device.type}
        name = f"{config.bundle} {settings['method']}"
        with tracker.open(output.private, name, settings, budget) if distributed.is_rank_zero() else nullcontext():
            if distributed.is_rank_zero():
                save_datalist(data.catalogue(), output.private / "datalist.json")
            _train(stages, budget, getattr(torch, choices["precision"]), tracker, checkpoints)
            scores = validator.score(scored, validator.records)
            steps = sum(stage.state.iteration for stage in stages)
            if distributed.is_rank_zero():
                _log(tracker, scores, ship, steps, budget)
                facts = result_facts(
                    data, scores[ship], inherited=inherited, steps=steps, selected_on_validation=selected_on_validation
                )
                facts |= {"bundle": config.bundle, "settings": settings, "mlflow_run_id": tracker.run_id(budget)}
                scores[ship].save(output.private / "scores")
                save_run(output.path, scored[ship], config.component("network_def"), validator.spec, facts)
                _say_result(output.path, facts, scores[ship])
                checkpoints.path.unlink()


def _fill_cache(stages: Sequence[StepTrainer], dataset: CachedFrames, budget: Budget) -> None:
    deadline = budget.caching_deadline()
    for stage in stages:
        stage.batches.fill(deadline)
    if distributed.is_rank_zero():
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


def _say_result(folder: Path, facts: Mapping[str, Any], scores: Scores) -> None:
    logger.info(f"Wrote {folder} after {facts['steps']} steps. Dice: {facts['summary']['Dice']}.")
    if collapsed := [name for name, dice in mean_dice(scores).items() if dice < _COLLAPSED]:
        logger.warning(
            f"The model all but never finds {', '.join(collapsed)}. Train for longer, or outline more frames of it."
        )
