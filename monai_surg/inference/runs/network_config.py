"""Building a network from an untrusted config, without running code or fetching files."""

import inspect
import pkgutil
from annotationlib import Format
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from monai_surg.errors import UserError

_NETWORK_MODULES = (
    "monai_surg.networks.",
    "monai.networks.nets.",
    "segmentation_models_pytorch.",
    "torchvision.models.",
)
# With these a constructor would read a file or download one. A run's weights are all in model.pt.
_FETCHING_ARGUMENTS = ("weights", "pretrain", "path", "download", "url", "checkpoint", "ckpt", "file", "hub", "_dir")
_OFF = (None, False, "none")


def is_safe(value: Any) -> bool:
    """Whether a config holds only data and the libraries' networks: no expression, reference, macro or address."""
    if isinstance(value, dict):
        known = str(value.get("_target_", _NETWORK_MODULES[0])).startswith(_NETWORK_MODULES)
        return known and all(is_safe(item) and (item in _OFF or not _fetches(key)) for key, item in value.items())
    if isinstance(value, list):
        return all(map(is_safe, value))
    return not isinstance(value, str) or not (value.startswith(("$", "@", "%")) or ":" in value)


def build_network(config: Mapping[str, Any], folder: Path, *, trust: bool) -> nn.Module:
    """Build the network of the run in `folder`. Without `trust`, nothing in the config runs and nothing is fetched."""
    if trust:
        from monai.bundle import ConfigParser

        return ConfigParser({"network": config}).get_parsed_content("network")
    if not is_safe(config):
        raise _refusal(folder, config["_target_"])
    return _build(config, folder)


def _refusal(folder: Path, target: str) -> UserError:
    return UserError(
        f"{folder} builds its network with '{target}' in a way that could run code or fetch files. "
        "If you know where it came from, pass --trust to the commands that have it; training takes no such run."
    )


def _build(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_build(item, folder) for item in value]
    if not isinstance(value, dict):
        return value
    arguments = {key: _build(item, folder) for key, item in value.items() if key != "_desc_"}
    if "_target_" not in arguments:
        return arguments
    target = arguments.pop("_target_")
    try:
        kind = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{folder} needs the network '{target}'. Install the package that has it.") from error
    if not (isinstance(kind, type) and issubclass(kind, nn.Module) and kind.__module__.startswith(_NETWORK_MODULES)):
        raise _refusal(folder, target)
    for name, parameter in inspect.signature(kind, annotation_format=Format.STRING).parameters.items():
        if _fetches(name) and parameter.default not in (*_OFF, parameter.empty):  # a default that would download
            arguments.setdefault(name, False if parameter.default is True else None)
    try:
        return kind(**arguments)
    except (TypeError, ValueError, KeyError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"{folder} cannot build '{target}' ({cause}). Use the versions in its metadata.") from error


def _fetches(argument: str) -> bool:
    return any(word in argument for word in _FETCHING_ARGUMENTS)
