"""One run from start to end: cache, train each stage, score, and write the bundle."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

import torch

from monai_surg import distributed
from monai_surg.data.datalist import save_datalist
from monai_surg.data.dataset import CachedFrames
from monai_surg.data.hashing import sampled_digest
from monai_surg.data.patients.names import pseudonyms
from monai_surg.data.selection import Selection
from monai_surg.engines.budget import Budget, StageClock
from monai_surg.engines.checkpoints import Checkpoints
from monai_surg.engines.final_model import quote_cross_validation
from monai_surg.engines.logit_adjustment import LogitAdjustment
from monai_surg.engines.machine import faster_precision, tuned_for_training
from monai_surg.engines.output import OutputFolder
from monai_surg.engines.record import data_parameters, mean_dice, training_record
from monai_surg.engines.run_log import compared_parameters, log_result, log_scores, reserve_first_rows, run_name
from monai_surg.engines.screening import screen_pools, seconds_to_learn
from monai_surg.engines.start import inherited_patients
from monai_surg.engines.trainer import StepTrainer
from monai_surg.engines.validator import Validator
from monai_surg.engines.workflow.config import RunningConfig
from monai_surg.errors import UserError
from monai_surg.handlers.tracking import Tracker
from monai_surg.inference.evaluation.scores import Scores
from monai_surg.inference.runs.unfinished import open_for_init
from monai_surg.inference.runs.writer import save_run
from monai_surg.networks.device import describe_device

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
    adjustment: LogitAdjustment | None = None,
) -> None:
    """Run `stages` in turn, dividing the budget by their shares, and write the last one's network as a bundle.

    Args:
        config: the bundle's, for the run's record.
        data: the run's frames.
        dataset: the labelled frames, whose cache is kept within its limit.
        stages: the trainers.
        validator: scores the result.
        budget: the run's steps or minutes.
        output: the run's folder.
        tracker: logs to MLflow.
        learns_from: the earlier runs that this one starts from or is taught by.
        ship: which of the last stage's networks is the model: "student" or "teacher".
        score_all: whether its other network is scored at the end too.
        precision: float32, bfloat16, float16, or auto for the faster.
        window: the (H, W) that a step learns from, if that is not the frames' whole size.
        selected_on_validation: whether a handler picks the checkpoint on the validation patients.
        adjustment: is applied to the model before it is scored, unless its checkpoint was picked.
    """
    last = stages[-1]
    device = last.state.device
    scored = {ship: last.networks[ship]} | (last.networks if score_all else {})
    pseudonyms(record.patient for record in data.labelled)  # a state folder that cannot be used is refused now
    inherited = inherited_patients(learns_from, data)
    settings = config.settings() | data_parameters(data) | {"size": list(dataset.size)}
    settings["earlier_weights"] = [sampled_digest(open_for_init(folder).weights) for folder in learns_from if folder]
    quoted = _quoted(config, data, settings)
    checkpoints = Checkpoints(output.private / "state.pt", stages, budget)

    with ExitStack() as stack:
        stack.enter_context(tuned_for_training(device))
        if precision == "auto":
            precision = faster_precision(last.network, tuple(window or dataset.size), last.batches.frames_per_process)
        if not output.finished:
            _prepare(stages, dataset, validator, scored, budget, precision, resuming=checkpoints.path.exists())
        precision = stack.enter_context(output.claim(settings, {"precision": precision}))["precision"]
        validator.precision = getattr(torch, precision)
        stack.enter_context(checkpoints.catching_signals())
        if output.finished:
            logger.info(f"{output.path} has already finished.")
            if distributed.is_rank_zero():  # a kill may have come between the model and these
                checkpoints.path.unlink(missing_ok=True)
                stack.enter_context(tracker.open(output.private, "", {}, budget))
            return
        checkpoints.restore()
        settings |= {"precision_used": precision, "device_used": device.type}
        logger.info(f"Training on {describe_device(device)}, in {precision}.")
        if distributed.is_rank_zero():
            name = run_name(output.path, data, otherwise=f"{config.bundle} {settings['method']}")
            parameters = compared_parameters(settings) | {"bundle": config.bundle} | config.nested_overrides()
            stack.enter_context(tracker.open(output.private, name, parameters, budget))
            if data.validation:
                reserve_first_rows(tracker)
            save_datalist(data.catalogue(), output.private / "datalist.json")
            dataset.cache.trim()
        _train(stages, budget, validator.precision, tracker, checkpoints)
        steps = sum(stage.state.iteration for stage in stages)
        offsets = adjustment.apply(scored[ship], steps) if adjustment and not selected_on_validation else []
        validator.learn(scored[ship], dataset)
        scores = validator.score(scored, validator.records)
        result = scores.get(ship)
        used = set().union(*distributed.all_gather(set().union(*(s.batches.unlabelled_used for s in stages))))
        if distributed.is_rank_zero():
            dataset.cache.trim()
            tracker.log({"steps": steps, "minutes": budget.spent / 60}, steps)
            record = training_record(
                data,
                result,
                inherited=inherited,
                steps=steps,
                unlabelled_used=len(used),
                selected_on_validation=selected_on_validation,
            )
            record |= {"bundle": config.bundle, "settings": settings, "mlflow_run_id": tracker.run_id(budget)}
            record["logit_offsets"] = offsets
            record["summary"] |= quoted
            if result:
                log_scores(tracker, scores, ship, steps)
                result.save(output.private / "scores")
            save_run(output.path, scored[ship], config.component("network_def"), validator.spec, record)
            log_result(tracker, output.path, record, result)
            _report(output.path, record, result)
            if data.unlabelled and not used and len(last.batches.sources) > 1:
                logger.info("The budget ended before unlabelled frames were due. Raise it, or lower passes.")
            checkpoints.path.unlink()


def _quoted(config: RunningConfig, data: Selection, settings: Mapping[str, Any]) -> dict[str, str]:
    """The card's line on the cross-validation that a final model came from, if one was given."""
    if settings["all_patients"] and data.validation:
        raise UserError("This bundle's own `data` ignores all_patients. Add `all_patients: '@all_patients'` to it.")
    if not (study := config.value("cross_validation")):
        return {}
    if data.validation:
        raise UserError("A run with validation patients has its own score. Add --all-patients to quote another.")
    return {"cross-validation": quote_cross_validation(study, data, settings)}


def _prepare(
    stages: Sequence[StepTrainer],
    labelled: CachedFrames,
    validator: Validator,
    scored: Mapping[str, Any],
    budget: Budget,
    precision: str,
    *,
    resuming: bool,
) -> None:
    """Cache what each stage starts with, and keep time for the final scoring."""
    deadline = budget.caching_deadline()
    screen_pools(stages, labelled)
    for stage in stages:
        stage.fill_cache(deadline)
    if math.isfinite(budget.seconds):
        validator.reserve(budget, scored)
        budget.reserve += seconds_to_learn(next(iter(scored.values())), labelled, getattr(torch, precision))
        if not resuming:
            budget.require_time_to_train()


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


def _report(folder: Path, record: Mapping[str, Any], scores: Scores | None) -> None:
    logger.info(f"Wrote {folder} after {record['summary']['trained']}. Dice: {record['summary']['Dice']}.")
    if quote := record["summary"].get("cross-validation"):
        logger.info(f"Its card quotes the cross-validation: {quote}.")
    if scores and (collapsed := [name for name, dice in mean_dice(scores).items() if dice < _COLLAPSED]):
        logger.warning(
            f"The model all but never finds {', '.join(collapsed)}. Train for longer, or outline more frames of it."
        )
