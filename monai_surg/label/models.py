"""The studies' models: how they are trained, and `models/served.json`, which names the one that makes proposals."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from monai_surg.data.catalogue import class_key
from monai_surg.data.hashing import digest, sampled_digest
from monai_surg.engines.workflow.bundles import bundle_configs
from monai_surg.errors import UserError
from monai_surg.files import read_json, write_json
from monai_surg.inference.runs.run import Run, open_run

_FORMAT_VERSION = 1
_NETWORK = (
    "window",
    "whole_frames",
    "second_view",
    "encoder",
    "depth",
    "recipe.real_time",
    "decoder_width",
    "backbone",
    "network_def.output_stride",
    "widths",
    "height",
    "width",
)


class Models:
    """Which run is served, and where the next one goes.

    Args:
        studies: the studies folder.
        start: a run to serve. Giving the same one again does not displace the models that were trained from it.
    """

    def __init__(self, studies: Path, start: Path | None = None) -> None:
        self.folder = studies / "models"
        self._pointer = self.folder / "served.json"
        match read_json(self._pointer) if self._pointer.exists() else None:
            case None:
                served, self.started_from = None, None
            case {"format_version": 1, "run": str(served), "started_from": earlier}:
                self.started_from = earlier
            case _:
                raise UserError(f"{self._pointer} does not name a model. Delete it, and give one with --run.")
        if start and (key := model_key(open_run(start))) != self.started_from:
            served, self.started_from = str(start.resolve()), key
        self.served = open_run(self.folder / served) if served else None

    def serve(self, run: Run) -> None:
        """Remember that `run` is served. A run of these studies is named so that the folder can be moved."""
        name = run.folder.name if run.folder.parent == self.folder else run.folder
        write_json(self._pointer, {"format_version": _FORMAT_VERSION, "run": name, "started_from": self.started_from})
        self.served = run

    def vacant(self) -> Path:
        """The folder for the next run."""
        numbers = [int(path.name) for path in self.folder.glob("*") if path.name.isdecimal()]
        return self.folder / f"{max(numbers, default=0) + 1:04d}"


def model_key(run: Run) -> str:
    """A key that changes with a run's weights and with how they are applied."""
    return digest(sampled_digest(run.weights), run.spec)


@dataclass(frozen=True)
class TrainingSetup:
    """How the server trains.

    Attributes:
        settings: overrides of the bundle's ids, for every training.
    """

    bundle: str
    quick: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The model's name in clients."""
        return Path(self.bundle).name

    def bundle_classes(self) -> list[str]:
        """The classes that the bundle is for. None are listed where it takes any."""
        return yaml.safe_load((bundle_configs(self.bundle) / "train.yaml").read_bytes()).get("classes") or []

    def settings_for(self, classes: Mapping[str, int], served: Run | None, *, fine_tune: bool) -> dict[str, Any]:
        """The settings that train on the studies' `classes`, with the network of `served` if it is of this bundle."""
        settings: dict[str, Any] = {}
        wanted = self.bundle_classes()
        if served and served.training.get("bundle") == self.name:
            earlier = served.training["settings"]
            settings = {key.replace(".", "#"): earlier[key] for key in _NETWORK if earlier.get(key) is not None}
            settings |= {"init": served.folder} if fine_tune else {}
            wanted = wanted and list(served.spec.data_classes)
        if wanted:
            known = set(map(class_key, classes))
            settings["classes"] = wanted if known.issuperset(map(class_key, wanted)) else list(classes)
        return {**settings, **self.settings}
