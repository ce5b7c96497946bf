"""A bundle's view of its own config, which MONAI does not give it."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Any

import torch
from monai.bundle import ConfigParser, ConfigWorkflow
from monai.bundle.utils import DEFAULT_MLFLOW_SETTINGS

from monai_surg import distributed, process
from monai_surg.call_stack import running_workflow
from monai_surg.engines.output import OutputFolder
from monai_surg.engines.workflow.overrides import refuse_unknown_ids
from monai_surg.engines.workflow.settings import UNRECORDED, RecipeSettings, RunSettings, defaults, normalise
from monai_surg.errors import INTERRUPTED, UserError, explain, suggest
from monai_surg.networks.device import choose_device

logger = logging.getLogger(__name__)

_UNRECORDED = {*UNRECORDED, "_meta_", "bundle_root", "options", "is_not_rank0", "save_execute_config"}


class RunningConfig:
    """The config of a bundle that is running, with the shared wiring and the user's overrides in it.

    Args:
        workflow: the workflow that runs it. By default, the one that is building this object.
    """

    def __init__(self, workflow: ConfigWorkflow | None = None) -> None:
        workflow = workflow or running_workflow()
        self._parser: ConfigParser = workflow.parser
        self._folder: Path = workflow.config_root_path

    @property
    def bundle(self) -> str:
        return self._parser.get("_meta_#monai_surg_bundle", "custom")

    def initialize(self) -> None:
        """Complete and check the config and the output folder, join any other processes, and seed the weights."""
        config = self._parser.get()
        if getattr(sys.modules["__main__"].__spec__, "name", "") == "monai.bundle.__main__":
            process.start_command()
            sys.excepthook = _show_without_traceback
            config["started"] = config.get("started") or process.command_started()
        _undo_stock_tracking(config)
        declared = self._declared()
        refuse_unknown_ids(add_shared(config), declared)
        self._parser.update({key: normalise(key, value) for key, value in config.items()})
        for key, default in declared.items():
            if config.get(key) is None and default is not None and key != "save_execute_config":
                raise UserError(f"{key} is empty. Give it a value, such as {default}.")
        if config["all_patients"]:
            if config["select_checkpoint"] and not declared["select_checkpoint"]:
                raise UserError("all_patients leaves nobody to choose a checkpoint on. Leave out select_checkpoint.")
            self._parser["select_checkpoint"] = False

        distributed.initialize(choose_device(self._parser.get_parsed_content("device")))
        OutputFolder(self._parser.get_parsed_content("output_dir"), resume=config["resume"]).check()
        torch.manual_seed(self._parser.get_parsed_content("seed"))

    def value(self, name: str) -> Any:
        """The resolved value of an id."""
        return self._parser.get_parsed_content(name)

    def method(self, name: str) -> Any:
        """Build the entry of `methods` with this name, and no other."""
        known = list(self._parser["methods"])
        if name not in known:
            raise UserError(f"There is no method '{name}'.{suggest(str(name), known)} Choose from {', '.join(known)}.")
        return self._parser.get_parsed_content(f"methods#{name}")

    def component(self, name: str) -> dict[str, Any]:
        """The `_target_` and the resolved arguments of a component."""
        item = self._parser.ref_resolver.get_item(name, resolve=True)
        assert item is not None
        return dict(item.get_config())

    def settings(self) -> dict[str, Any]:
        """Every literal, resolved top-level value and choice of the recipe, without paths and patients' names."""
        built, found = self._parser.ref_resolver.resolved_content, {}
        for key, value in self._parser.get().items():
            derived = isinstance(value, str) and value.startswith(("$", "@"))
            if not derived or isinstance(value := built.get(key), int | float | str | list | tuple):
                found[key] = value
        choices = {k: v for k, v in getattr(built.get("recipe"), "__dict__", {}).items() if not k.startswith("_")}
        flat = dict([*_literals("", found), *_literals("recipe", choices)])
        return json.loads(json.dumps(flat | {"fine_tuned": bool(self._parser.get("init"))}))

    def nested_overrides(self) -> dict[str, Any]:
        """The values below the top level that differ from those in the bundle's `train.yaml`, as `noise.degrees`."""
        now = dict(_literals("", self._parser.get()))
        changed = [key for key, value in _literals("", self._declared()) if "." in key and now.get(key, value) != value]
        return {key.removesuffix("._target_"): now[key] for key in changed}

    def _declared(self) -> dict[str, Any]:
        """The bundle's `train.yaml` with what all bundles share, before any override."""
        base = self._folder / "train.yaml"
        return add_shared(ConfigParser.load_config_file(base) if base.exists() else dict(self._parser.get()))


def add_shared(config: dict[str, Any]) -> dict[str, Any]:
    """Give a bundle's config the defaults and the wiring that it leaves out, and its `recipe` all of its settings."""
    shared = defaults(RunSettings) | ConfigParser.load_config_file(Path(__file__).with_name("shared.yaml"))
    if isinstance(recipe := config.get("recipe"), dict):
        shared |= defaults(RecipeSettings)
        config["recipe"] = {name: f"@{name}" for name in RecipeSettings.model_fields} | recipe
    config.update({key: value for key, value in shared.items() if key not in config})
    return config


def _undo_stock_tracking(config: dict[str, Any]) -> None:
    """Remove what `--tracking mlflow` patches in, which would start a second run. A handler of the user's own stays."""
    patched: Any = DEFAULT_MLFLOW_SETTINGS["configs"]
    if patched["trainer"] in config["train"]["handlers"]:
        config["train"]["handlers"].remove(patched["trainer"])
        config["validate"]["handlers"].remove(patched["validator"])
        for key in ("tracking_uri", "experiment_name"):
            if config[key] == patched[key]:
                del config[key]
    for handler in config["train"]["handlers"]:
        if isinstance(handler, dict) and str(handler.get("_target_")).endswith("MLFlowHandler"):
            handler.setdefault("output_transform", "$lambda output: output['loss']")  # its own wants a list


def _literals(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple) and value and all(isinstance(item, int | float) for item in value):
        yield key, value
    elif isinstance(value, dict | list | tuple):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            if name not in _UNRECORDED:
                yield from _literals(f"{key}.{name}".removeprefix("."), item)
    elif isinstance(value, Path) or (isinstance(value, str) and _is_path(value)):
        yield key, "(a local file)"
    elif value is None or isinstance(value, int | float) or (isinstance(value, str) and value[:1] not in "$@"):
        yield key, value


def _is_path(text: str) -> bool:
    return text.startswith((os.sep, "~")) or (
        len(text) < 1000 and ("." in text or os.sep in text) and Path(text).exists()
    )


def _show_without_traceback(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    if isinstance(error, KeyboardInterrupt):
        logger.warning(INTERRUPTED)
    elif message := explain(error):
        logger.error(f"Error: {message}")
    else:
        sys.__excepthook__(kind, error, trace)
