"""An interrupted run as a starting point, for when it can no longer be resumed."""

from pathlib import Path
from typing import Any

from monai_surg.data.patients.names import pseudonyms
from monai_surg.files import read_json
from monai_surg.inference.runs.run import Run, is_finished, open_run
from monai_surg.inference.spec import ModelSpec

_NETWORK_ARGUMENTS = {
    "encoder": "recipe.encoder",
    "width": "recipe.decoder_width",
    "depth": "recipe.depth",
    "second_view": "recipe.second_size",
    "size": "size",
}


class UnfinishedRun(Run):
    """The last saved state of a run. It serves `init` alone, and is no model to predict with."""

    @property
    def network_config(self) -> dict[str, Any]:
        settings = self.training["settings"]
        return {name: settings[key] for name, key in _NETWORK_ARGUMENTS.items() if key in settings}

    @property
    def weights(self) -> Path:
        return self.folder / "private" / "state.pt"

    def state_dict(self) -> dict[str, Any]:
        networks = super().state_dict()["stages"][-1]["networks"]
        return networks.get("teacher") or networks["student"]


def open_for_init(folder: str | Path) -> Run:
    """Open a finished run, or else one that was interrupted after it had saved its state."""
    private = Path(folder) / "private"
    if is_finished(Path(folder)) or not (private / "state.pt").is_file():
        return open_run(folder)
    settings, datalist = read_json(private / "terms.json")["terms"], read_json(private / "datalist.json")
    classes = settings["data.classes"].split(",")
    outputs = ("+".join(classes),) if settings.get("merged") or settings.get("data.merged") else tuple(classes)
    patients = pseudonyms(item["patient"] for part in ("training", "unlabelled") for item in datalist.get(part, ()))
    training = {"settings": settings, "patients": {"train": sorted(patients.values())}}
    return UnfinishedRun(Path(folder), ModelSpec(outputs, tuple(settings["size"])), training)
