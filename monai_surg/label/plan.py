"""From what the user and the client ask for to the settings of one training."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from monai_surg.data.catalogue import class_key
from monai_surg.engines.workflow.bundles import bundle_configs
from monai_surg.inference.runs.run import Run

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


@dataclass(frozen=True)
class Plan:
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
