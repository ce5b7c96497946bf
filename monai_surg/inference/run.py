"""Opening a trained run. Runs get shared, so nothing in one is executed."""

import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from monai_surg.errors import UserError
from monai_surg.files import read_json
from monai_surg.inference.spec import ModelSpec

if TYPE_CHECKING:
    from torch import nn

    from monai_surg.inference.predictor import Predictor

FORMAT_VERSION = 1
_NETWORK_MODULES = (
    "monai_surg.networks.",
    "monai.networks.nets.",
    "segmentation_models_pytorch.",
    "torchvision.models.",
)
# With these a constructor would read a file or download one. A run's weights are all in model.pt.
_FETCHING_ARGUMENTS = ("weights", "pretrain", "path", "download", "url", "checkpoint")


@dataclass(frozen=True)
class Run:
    """A trained bundle on disk.

    Attributes:
        training: what the run recorded of its training: settings, scores, and patients under their pseudonyms.
    """

    folder: Path
    spec: ModelSpec
    training: dict[str, Any]

    @property
    def network_config(self) -> dict[str, Any]:
        return read_json(self.folder / "configs" / "inference.json")["network_def"]

    def network(self, *, device: str = "cpu", trust: bool = False) -> "nn.Module":
        """Build the network, with its weights, in evaluation mode. `trust` allows a class of the user's own."""
        import pickle

        import torch

        from monai_surg.networks.device import choose_device

        network = _build(self.network_config, self.folder, trust=trust)
        weights = self.folder / "models" / "model.pt"
        try:
            network.load_state_dict(torch.load(weights, map_location="cpu", weights_only=True))
        except (RuntimeError, TypeError, EOFError, pickle.UnpicklingError) as error:
            raise UserError(
                f"{weights} does not hold the weights of this run's network. Copy the run again."
            ) from error
        return network.to(choose_device(device), memory_format=torch.channels_last).eval()  # type: ignore[call-overload]


def open_run(folder: str | Path) -> Run:
    """Read a run's description, without loading its network."""
    folder = Path(folder)
    path = folder / "configs" / "metadata.json"
    described = read_json(path).get("monai_surg") if path.is_file() else None
    if not described:
        raise UserError(f"{folder} is not a finished run. Give the output folder of a training that has ended.")
    if described["format_version"] > FORMAT_VERSION:
        raise UserError(f"{folder} was written by a newer monai-surg. Upgrade to open it.")
    return Run(folder, ModelSpec.from_json(described["model"]), described["training"])


def load_predictor(folder: str | Path, *, device: str = "auto", trust: bool = False) -> "Predictor":
    """Return the predictor of a trained run."""
    from monai_surg.inference.predictor import Predictor
    from monai_surg.inference.runtimes import TorchRuntime

    run = open_run(folder)
    return Predictor(TorchRuntime(run.network(device=device, trust=trust)), run.spec)


def _build(config: dict[str, Any], folder: Path, *, trust: bool) -> "nn.Module":
    from torch import nn

    if trust:
        from monai.bundle import ConfigParser

        return ConfigParser({"network": config}).get_parsed_content("network")
    arguments = dict(config)
    target = str(arguments.pop("_target_"))
    refusal = UserError(
        f"{folder} builds its network with '{target}' in a way that could run code or fetch files. "
        "Pass --trust if you know where the run came from."
    )
    fetches = any(
        value not in (None, False, "none") and any(word in key for word in _FETCHING_ARGUMENTS)
        for key, value in arguments.items()
    )
    if fetches or not target.startswith(_NETWORK_MODULES) or not _is_plain(arguments):
        raise refusal
    try:
        kind = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{folder} needs the network '{target}'. Install the package that has it.") from error
    if not (isinstance(kind, type) and issubclass(kind, nn.Module) and kind.__module__.startswith(_NETWORK_MODULES)):
        raise refusal
    return kind(**arguments)


def _is_plain(value: Any) -> bool:
    """Whether an argument is data alone: no component, expression, reference, macro or hub address."""
    if isinstance(value, dict):
        return "_target_" not in value and _is_plain(list(value.values()))
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return not isinstance(value, str) or not (value.startswith(("$", "@", "%")) or ":" in value)
