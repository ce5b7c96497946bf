"""Opening a trained run. Runs get shared, so nothing in one is executed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from monai_surg.errors import UserError
from monai_surg.files import read_json
from monai_surg.inference.runs.ensemble import MEMBERS, is_study, member_folders
from monai_surg.inference.spec import ModelSpec

if TYPE_CHECKING:
    from torch import nn

FORMAT_VERSION = 2  # 1 had no familiarity
_METADATA = Path("configs", "metadata.json")


@dataclass(frozen=True)
class Run:
    """A trained bundle on disk.

    Args:
        folder: the bundle's root.
        spec: how frames enter the model, and how its output becomes a mask.
        training: what the run recorded of its training: settings, scores, and patients under their pseudonyms.
        version: that of the monai-surg that trained it.
        members: the runs of an `Ensemble`. A single run has none.
    """

    folder: Path
    spec: ModelSpec
    training: dict[str, Any]
    version: str = ""
    members: tuple[Run, ...] = ()

    @property
    def network_config(self) -> dict[str, Any]:
        """The `_target_` and arguments that build the network."""
        path = self.folder / "configs" / "inference.json"
        match read_json(path):
            case {"network_def": {"_target_": str()} as config}:
                return config
        raise UserError(f"{path} has no network_def with a _target_. Copy the run again.")

    @property
    def weights(self) -> Path:
        """The file that holds the network's state dict."""
        return self.folder / "models" / "model.pt"

    def network(self, *, device: str = "cpu", trust: bool = False) -> nn.Module:
        """Build the network, with its weights, in evaluation mode. `trust` allows a class of the user's own."""
        import torch

        from monai_surg.inference.runs.network_config import build_network
        from monai_surg.networks.device import choose_device

        network = build_network(self.network_config, self.folder, trust=trust)
        try:
            network.load_state_dict(self.state_dict())
        except (RuntimeError, TypeError) as error:
            raise self._damaged() from error
        return network.to(choose_device(device), memory_format=torch.channels_last).eval()  # type: ignore[call-overload]

    def state_dict(self) -> dict[str, Any]:
        """Read the weights, and nothing that could run."""
        import torch

        try:
            return dict(torch.load(self.weights, map_location="cpu", weights_only=True))
        except Exception as error:  # a damaged pickle can raise almost anything
            raise self._damaged() from error

    def _damaged(self) -> UserError:
        return UserError(f"{self.weights} does not hold the weights of this run's network. Copy the run again.")


class Ensemble(Run):
    """The runs of a cross-validation, as one model that has seen whoever any of them has."""

    @property
    def network_config(self) -> dict[str, Any]:
        raise UserError(
            f"{self.folder} is an ensemble of {len(self.members)} networks, and this needs a single one. "
            "Make one of them with `monai-surg distil`, or train one with --all-patients."
        )

    @property
    def weights(self) -> Path:
        """A file whose content changes with the members."""
        return self.folder / (MEMBERS if (self.folder / MEMBERS).exists() else "results.csv")

    def network(self, *, device: str = "cpu", trust: bool = False) -> nn.Module:
        from monai_surg.networks.ensemble import MeanProbability

        networks = [member.network(device=device, trust=trust) for member in self.members]
        return MeanProbability(networks, [member.spec.size for member in self.members]).eval()


def ensemble_of(folder: Path, runs: Sequence[Run]) -> Ensemble:
    """Join runs of the same classes. The one with the largest input comes first, and gives the ensemble its spec."""
    members = tuple(sorted(runs, key=lambda run: -run.spec.size[0] * run.spec.size[1]))
    patients: dict[str, list[str]] = {}
    for role in ("train", "val", "test"):
        known = {patient for run in members for patient in run.training["patients"][role]}
        patients[role] = sorted(known.difference(*patients.values()))
    selected = any(run.training.get("selected_on_validation") for run in members)
    training = {"patients": patients, "selected_on_validation": selected}
    return Ensemble(folder, members[0].spec, training, members[0].version, members)


def is_finished(folder: Path) -> bool:
    """Whether `folder` holds a finished run or an export. Its metadata is the last file to be written."""
    return (folder / _METADATA).is_file()


def open_run(folder: str | Path) -> Run:
    """Read a run's description, without loading its network. The folder of `study folds` gives an `Ensemble`."""
    folder = Path(folder)
    if is_study(folder):
        runs = list(map(open_run, member_folders(folder)))
        if len({run.spec.classes for run in runs}) > 1:
            raise UserError(f"The folds of {folder} found different classes. Run the study again with --classes.")
        return ensemble_of(folder, runs)
    path = folder / _METADATA
    metadata = read_json(path) if is_finished(folder) else None
    if not isinstance(metadata, dict) or "monai_surg" not in metadata:
        raise UserError(f"{folder} is not a finished run. Give the output folder of a training that has ended.")
    try:
        described = metadata["monai_surg"]
        if described["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} was written by a newer monai-surg. Upgrade to open it.")
        version = metadata.get("required_packages_version", {}).get("monai-surg", "")
        return Run(folder, ModelSpec.from_json(described["model"]), described["training"], version)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise UserError(f"{path} does not describe a model ({error!r}). Copy the run again.") from error
