"""A finished run as the teacher of a smaller network."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from monai_surg.data.catalogue import class_key
from monai_surg.data.selection import Selection
from monai_surg.data.targets import Heatmap, OneHot, Target
from monai_surg.errors import UserError
from monai_surg.inference.runs.run import open_run
from monai_surg.inference.spec import ModelSpec


class TeacherRun:
    """The network and spec of the run in `folder`, and whether its one output is several classes `merged`.

    Args:
        folder: a finished run.
        device: where its network runs.
    """

    def __init__(self, folder: Path | None, device: torch.device) -> None:
        if folder is None:
            raise UserError("Distillation needs a teacher. Set teacher_run to a trained run.")
        run = open_run(folder)
        self.spec = run.spec
        self.merged = len(run.spec.classes) < len(run.spec.data_classes)
        self.network = run.network(device=str(device))

    def target(self, data: Selection) -> Target:
        """True labels in the form of the teacher's output."""
        if list(map(class_key, data.classes)) != list(map(class_key, self.spec.data_classes)):
            raise UserError(
                f"A student learns its teacher's classes, in their order: {', '.join(self.spec.data_classes)}. "
                "Leave out classes, or distil a run that has the ones you want."
            )
        return Heatmap(data.classes, "hard") if self.merged else OneHot(data.classes)

    def student_spec(self, size: Sequence[int], fill_holes: bool) -> ModelSpec:
        """The teacher's spec at another size."""
        return replace(self.spec, size=(size[0], size[1]), fill_holes=fill_holes)
