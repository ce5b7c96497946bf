"""The Ignite trainer that every method shares."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from typing import Any, Protocol

import torch
from monai.engines import IterationEvents, Trainer
from monai.inferers import Inferer, SimpleInferer
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from monai_surg import distributed
from monai_surg.data.sampling import StepBatches
from monai_surg.engines.budget import Budget, StageClock
from monai_surg.networks.device import autocast
from monai_surg.transforms.batch import Draws

Batch = dict[str, Any]
Forward = Callable[[nn.Module, Tensor], Tensor]


class Objective(Protocol):
    """A training method: it turns a batch into scalar losses, of which "loss" is minimised.

    The batch holds "image" for all frames and "label" for the first ones, as floats in 0..1 on the device, "draws"
    for augmentation, and "step". `forward(network, images)` gives float32 logits at the run's precision. Call it once
    for the student, as DistributedDataParallel expects.

    A method that has no use for unlabelled frames in part of a run says so with `uses_unlabelled(step, progress)`.
    They are then neither cached nor read for those steps. One with a `state_dict` is saved and resumed.
    """

    def __call__(self, batch: Batch, student: nn.Module, forward: Forward, progress: float) -> dict[str, Tensor]: ...


def uses_unlabelled(objective: Objective, step: int, progress: float) -> bool:
    """Whether an objective wants unlabelled frames in the batch of `step`, which counts from 1."""
    return not hasattr(objective, "uses_unlabelled") or objective.uses_unlabelled(step, progress)


def state_of(objective: Objective) -> Mapping[str, Any] | None:
    """What an objective has to keep for a resumed run, if anything."""
    return objective.state_dict() if hasattr(objective, "state_dict") else None


def restore_state(objective: Any, saved: Mapping[str, Any] | None) -> None:
    """Give an objective back its `state_of`."""
    if saved:
        objective.load_state_dict(saved)


class StepTrainer(Trainer):
    """Minimise an objective until the stage's part of the budget is used. `state.progress` runs from 0 to 1.

    Args:
        device: where it trains.
        network: the student.
        optimizer: of the student's parameters.
        objective: the method.
        batches: the batch of each step.
        budget: the run's steps or minutes.
        inferer: applies a network to images. By default, `SimpleInferer`.
        train_handlers: Ignite handlers. Those with a `state_dict` are saved and resumed.
        teacher: a network that follows `network`, and is saved and scored with it.
        name: the stage's name, in the progress bar and in MLflow.
        share: the stage's weight when several divide one budget.
        max_gradient_norm: clip the gradients to this norm.
        max_epochs: always 1, as batches come without end. MONAI's bundle contract asks for it.
    """

    state: Any
    _loss_scaler: Any = None

    def __init__(
        self,
        *,
        device: torch.device,
        network: nn.Module,
        optimizer: Optimizer,
        objective: Objective,
        batches: StepBatches,
        budget: Budget,
        inferer: Inferer | None = None,
        train_handlers: Sequence[Any] = (),
        teacher: nn.Module | None = None,
        name: str = "student",
        share: float = 1,
        max_gradient_norm: float | None = None,
        max_epochs: int = 1,
    ) -> None:
        self.name = name
        self.share = share
        self.network = self._student = network
        self.networks = {"student": network} | ({"teacher": teacher} if teacher else {})
        self.optimizer = optimizer
        self.objective = objective
        self.batches = batches
        self.inferer = inferer or SimpleInferer()
        self.max_gradient_norm = max_gradient_norm
        self.clock = StageClock(budget)
        self.precision = torch.float32
        self._scaler_state: dict[str, Any] = {}
        self._stateful = [handler for handler in train_handlers if hasattr(handler, "state_dict")]
        super().__init__(device, max_epochs, (), epoch_length=2**62, handlers=train_handlers, decollate=False)
        self.state.progress = 0.0
        self.logger.disabled = True  # it would repeat every error that is raised anyway

    def run(self) -> None:  # type: ignore[override]
        self._student = DistributedDataParallel(self.network) if distributed.world_size() > 1 else self.network
        self._loss_scaler = torch.amp.GradScaler(self.state.device.type, enabled=self.precision == torch.float16)
        if self._scaler_state:
            self._loss_scaler.load_state_dict(self._scaler_state)
        self.network.train()
        with closing(self._batches()) as self.data_loader:
            super().run()
        self._student = self.network
        self.batches.release()

    def fill_cache(self, deadline: float) -> bool:
        """Cache what the next step needs, and return whether that includes unlabelled frames."""
        unlabelled = self._uses_unlabelled()
        self.batches.fill(deadline, self.clock.budget.steps, unlabelled=unlabelled)
        return unlabelled

    def _uses_unlabelled(self) -> bool:
        return uses_unlabelled(self.objective, self.state.iteration + 1, self.state.progress)

    def _batches(self) -> Generator[Batch]:
        while True:
            unlabelled = self.fill_cache(self.clock.budget.caching_deadline())
            self.clock.start()  # after that and the handlers of the start, which may take long
            with closing(
                self.batches.from_step(self.state.iteration, self.state.device, unlabelled=unlabelled)
            ) as some:
                while self._uses_unlabelled() == unlabelled:
                    yield next(some)

    def _iteration(self, engine: Any, batchdata: Batch) -> dict[str, Tensor]:
        state, batch = self.state, dict(batchdata)
        seeds = batch.pop("seeds")
        batch |= {key: batch[key].to(torch.float32, copy=True).div_(255) for key in ("image", "label")}
        batch.update(draws=Draws(seeds, state.device), step=state.iteration)
        torch.default_generator.manual_seed(seeds[0])  # for dropout
        if state.device.type == "cuda":
            torch.cuda.manual_seed(seeds[0])

        losses = self.objective(batch, self._student, self._forward, state.progress)
        state.output = {key: value.detach() for key, value in losses.items()}
        self.fire_event(IterationEvents.LOSS_COMPLETED)
        self.optimizer.zero_grad()
        self._loss_scaler.scale(losses["loss"]).backward()
        self.fire_event(IterationEvents.BACKWARD_COMPLETED)
        if self.max_gradient_norm:
            self._loss_scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.network.parameters(), self.max_gradient_norm, foreach=True)
        self._loss_scaler.step(self.optimizer)
        self._loss_scaler.update()
        distributed.broadcast(self.network.buffers())  # or batch norm would give each process its own teacher
        self.fire_event(IterationEvents.MODEL_COMPLETED)

        state.progress = self.clock.advance(state.progress, state.iteration)
        if state.progress >= 1:
            self.terminate()
        return state.output

    def _forward(self, network: nn.Module, images: Tensor) -> Tensor:
        with autocast(images.device, self.precision):
            logits = self.inferer(images.contiguous(memory_format=torch.channels_last), network)
        return logits.float().contiguous()

    def snapshot(self, *, latest: bool) -> dict[str, Any]:
        """All that is needed to go on. Once another stage has begun, that is only this one's networks."""
        saved: dict[str, Any] = {"iteration": self.state.iteration, "progress": self.state.progress}
        saved["networks"] = {name: network.state_dict() for name, network in self.networks.items()}
        saved["unlabelled_used"] = sorted(self.batches.unlabelled_used)
        if latest:
            saved["scaler"] = self._loss_scaler.state_dict() if self._loss_scaler else self._scaler_state
            saved.update(optimizer=self.optimizer.state_dict(), handlers=[h.state_dict() for h in self._stateful])
            saved["objective"] = state_of(self.objective)
        return saved

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.state.iteration, self.state.progress = saved["iteration"], saved["progress"]
        for name, network in self.networks.items():
            network.load_state_dict(saved["networks"][name])
        self.batches.unlabelled_used.update(saved.get("unlabelled_used", ()))
        if "optimizer" in saved:
            self._scaler_state = saved.get("scaler", {})
            self.optimizer.load_state_dict(saved["optimizer"])
            for handler, state in zip(self._stateful, saved["handlers"], strict=False):
                handler.load_state_dict(state)
            restore_state(self.objective, saved.get("objective"))
