"""The Ignite trainer that every method shares."""

from collections.abc import Callable, Mapping, Sequence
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
from monai_surg.transforms.batch import Draws

Batch = dict[str, Any]
Forward = Callable[[nn.Module, Tensor], Tensor]


class Objective(Protocol):
    """A training method: it turns a batch into scalar losses, of which "loss" is minimised.

    The batch holds "image" for all frames and "label" for the first ones, as floats in 0..1 on the device, "draws"
    for augmentation, and "step". `forward(network, images)` gives float32 logits at the run's precision. Call it once
    for the student, as DistributedDataParallel expects.
    """

    def __call__(self, batch: Batch, student: nn.Module, forward: Forward, progress: float) -> dict[str, Tensor]: ...


class StepTrainer(Trainer):
    """Minimise an objective until the stage's part of the budget is used. `state.progress` runs from 0 to 1.

    Args:
        name: the stage's name, in the progress bar and in MLflow.
        share: the stage's weight when several divide one budget.
        teacher: a network that follows `network`, and is saved and scored with it.
        max_epochs: always 1, as batches come without end. MONAI's bundle contract asks for it.
    """

    state: Any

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
        self._stateful = [handler for handler in train_handlers if hasattr(handler, "state_dict")]
        super().__init__(device, max_epochs, (), epoch_length=2**62, handlers=train_handlers, decollate=False)
        self.state.progress = 0.0
        self.logger.disabled = True  # it would repeat every error that is raised anyway

    def run(self) -> None:  # type: ignore[override]
        self._student = DistributedDataParallel(self.network) if distributed.world_size() > 1 else self.network
        self.data_loader = self._batches()
        self.network.train()
        super().run()
        self._student = self.network

    def _batches(self) -> Any:
        self.clock.start()  # after the handlers of the start, which may take long
        yield from self.batches.from_step(self.state.iteration, self.state.device)

    def _iteration(self, engine: Any, batchdata: Mapping[str, Tensor]) -> dict[str, Tensor]:
        state = self.state
        batch: Batch = {key: value.to(state.device, non_blocking=True) for key, value in batchdata.items()}
        seeds = batchdata["seed"].tolist()
        batch |= {key: batch[key].to(torch.float32, copy=True).div_(255) for key in ("image", "label")}
        batch.update(draws=Draws(seeds, state.device), step=state.iteration)
        torch.default_generator.manual_seed(seeds[0])  # for dropout
        if state.device.type == "cuda":
            torch.cuda.manual_seed(seeds[0])

        losses = self.objective(batch, self._student, self._forward, state.progress)
        state.output = {key: value.detach() for key, value in losses.items()}
        self.fire_event(IterationEvents.LOSS_COMPLETED)
        self.optimizer.zero_grad()
        losses["loss"].backward()
        self.fire_event(IterationEvents.BACKWARD_COMPLETED)
        if self.max_gradient_norm:
            nn.utils.clip_grad_norm_(self.network.parameters(), self.max_gradient_norm, foreach=True)
        self.optimizer.step()
        distributed.broadcast(self.network.buffers())  # or batch norm would give each process its own teacher
        self.fire_event(IterationEvents.MODEL_COMPLETED)

        state.progress = self.clock.advance(state.progress, state.iteration)
        if state.progress >= 1:
            self.terminate()
        return state.output

    def _forward(self, network: nn.Module, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self.precision == torch.bfloat16):
            logits = self.inferer(images.contiguous(memory_format=torch.channels_last), network)
        return logits.float().contiguous()

    def snapshot(self, *, latest: bool) -> dict[str, Any]:
        """All that is needed to go on. Once another stage has begun, that is only this one's networks."""
        saved: dict[str, Any] = {"iteration": self.state.iteration, "progress": self.state.progress}
        saved["networks"] = {name: network.state_dict() for name, network in self.networks.items()}
        if latest:
            saved.update(optimizer=self.optimizer.state_dict(), handlers=[h.state_dict() for h in self._stateful])
        return saved

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.state.iteration, self.state.progress = saved["iteration"], saved["progress"]
        for name, network in self.networks.items():
            network.load_state_dict(saved["networks"][name])
        if "optimizer" in saved:
            self.optimizer.load_state_dict(saved["optimizer"])
            for handler, state in zip(self._stateful, saved["handlers"], strict=True):
                handler.load_state_dict(state)
