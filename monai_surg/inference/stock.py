"""The parts with which a run's `inference.json` predicts under stock `monai.bundle`, through the one predictor."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.engines import Evaluator
from monai.inferers import Inferer
from torch import nn
from torch.utils.data import Dataset

from monai_surg.call_stack import running_workflow
from monai_surg.errors import UserError
from monai_surg.files import require_vacant
from monai_surg.inference.overlay import save_classes, save_image
from monai_surg.inference.predict_files import output_names
from monai_surg.inference.predictor import Predictor
from monai_surg.inference.runs.run import open_run
from monai_surg.inference.runtimes import TorchRuntime
from monai_surg.media.images import IMAGE_SUFFIXES, list_files, read_image


def bundle_root() -> str:
    """The folder of the bundle that is running."""
    return str(running_workflow().config_root_path.absolute().parent)


class FrameFiles(Dataset):
    """The stills in a file or below a folder, as items of "image", (3, H, W) RGB uint8, and "name".

    Args:
        source: an image file, or a folder that holds some at any depth.
    """

    def __init__(self, source: str | Path) -> None:
        self.source = Path(source)
        self.data = [self.source] if self.source.is_file() else list_files(self.source, IMAGE_SUFFIXES)
        self._names = output_names(self.data, self.source.parent if self.source.is_file() else self.source)

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> dict[str, Any]:
        path = self.data[index]
        return {"image": read_image(path), "name": self._names[path]}


class FrameInferer(Inferer):
    """Map a (3, H, W) RGB uint8 frame to its (H, W) mask, as `monai-surg predict` does.

    Args:
        bundle_root: the run whose input size, classes and threshold apply.
    """

    def __init__(self, bundle_root: str) -> None:
        self.spec = open_run(bundle_root).spec

    def __call__(self, inputs: Any, network: Any, *args: Any, **kwargs: Any) -> np.ndarray:
        return Predictor(TorchRuntime(network), self.spec)(np.asarray(inputs)).mask()


class FrameEvaluator(Evaluator):
    """Publish each frame's mask as `state.output["pred"]`.

    Args:
        device: where the network runs.
        dataset: the frames.
        network: maps (N, 3, h, w) RGB in 0..1 to logits.
        inferer: maps a frame and the network to a mask.
        val_handlers: attached to this engine.
    """

    def __init__(
        self,
        *,
        device: torch.device,
        dataset: FrameFiles,
        network: nn.Module,
        inferer: Inferer,
        val_handlers: Sequence[Any] = (),
    ) -> None:
        items = (dataset[index] for index in range(len(dataset)))
        super().__init__(device, items, epoch_length=len(dataset), val_handlers=val_handlers, decollate=False)
        self.dataset = dataset
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.inferer = inferer

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if not self.dataset.data:
            raise UserError(f"There are no frames in {self.dataset.source}. Set dataset_dir to a folder of images.")
        super().run(global_epoch)

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, Any]:
        return {"name": batchdata["name"], "pred": self.inferer(batchdata["image"], self.network)}


class MaskSaver:
    """Write `masks/<relative path>.png` and `classes.json`, as `monai-surg predict` does.

    Args:
        output_dir: a new or empty folder.
        bundle_root: the run whose classes are listed.
    """

    def __init__(self, output_dir: str | Path, bundle_root: str) -> None:
        self.folder = Path(output_dir)
        self.spec = open_run(bundle_root).spec

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._begin)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self)

    def _begin(self) -> None:
        require_vacant(self.folder)
        save_classes(self.folder, self.spec)

    def __call__(self, engine: Any) -> None:
        output = engine.state.output
        save_image(self.folder / "masks" / f"{output['name']}.png", output["pred"])
