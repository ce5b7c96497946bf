"""A bundle's view of its own config, which MONAI does not give it."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Any

import psutil
import torch
from monai.bundle import ConfigParser

from monai_surg import distributed
from monai_surg.engines.output import OutputFolder
from monai_surg.engines.workflow.settings import PATHS, normalise, refuse_unknown_ids
from monai_surg.errors import INTERRUPTED, UserError, explain, suggest
from monai_surg.inference.stock import running_workflow
from monai_surg.networks.device import choose_device
from monai_surg.progress import show_messages

logger = logging.getLogger(__name__)

# These name people or places, or say where and when a run happens and not what it computes.
_UNRECORDED = {
    *PATHS,
    *(
        "_meta_",
        "bundle_root",
        "val_patients",
        "test_patients",
        "data_options",
        "options",
        "device",
        "resume",
        "started",
    ),
    *("tracking_uri", "experiment_name", "run_name", "parent_run_id", "cache_gigabytes"),
    *("is_not_rank0", "save_execute_config"),
}


class RunningConfig:
    """The config of the `ConfigWorkflow` that is building this object, with the user's overrides in it."""

    def __init__(self) -> None:
        workflow = running_workflow()
        self._parser: ConfigParser = workflow.parser
        self._folder: Path = workflow.config_root_path

    @property
    def bundle(self) -> str:
        return self._parser.get("_meta_#monai_surg_bundle", "custom")

    def initialize(self) -> None:
        """Check the settings and the output folder, join any other processes, and seed the initial weights."""
        config = self._parser.get()
        if getattr(sys.modules["__main__"].__spec__, "name", "") == "monai.bundle.__main__":
            show_messages()
            sys.excepthook = _show_without_traceback
            config["started"] = config.get("started") or psutil.Process().create_time()
        for section in ("train", "validate"):  # `--tracking mlflow` adds handlers that would start a second run
            handlers = config[section]["handlers"]
            handlers[:] = [h for h in handlers if not (isinstance(h, dict) and h.get("_target_") == "MLFlowHandler")]
        base = self._folder / "train.yaml"
        declared = ConfigParser.load_config_file(base) if base.exists() else config
        refuse_unknown_ids(config, declared)
        self._parser.update({key: normalise(key, value) for key, value in config.items()})
        for key, default in declared.items():
            if config.get(key) is None and default is not None and key != "save_execute_config":
                raise UserError(f"{key} is empty. Give it a value, such as {default}.")

        distributed.initialize(choose_device(self._parser.get_parsed_content("device")))
        OutputFolder(self._parser.get_parsed_content("output_dir"), resume=config["resume"]).check()
        torch.manual_seed(self._parser.get_parsed_content("seed"))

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
        found: dict[str, Any] = {}
        for key, value in self._parser.get().items():
            if key not in _UNRECORDED:
                derived = isinstance(value, str) and value.startswith(("$", "@"))
                resolved = self._parser.ref_resolver.resolved_content.get(key) if derived else value
                if not derived or isinstance(resolved, int | float | str | list | tuple):
                    found.update(_literals(key, resolved))
        found.update(
            _literals("recipe", getattr(self._parser.ref_resolver.resolved_content.get("recipe"), "__dict__", {}))
        )
        found["fine_tuned"] = bool(self._parser.get("init"))
        return json.loads(json.dumps(found))


def _literals(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple) and value and all(isinstance(item, int | float) for item in value):
        yield key, value
    elif isinstance(value, dict | list | tuple):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            if name not in _UNRECORDED:
                yield from _literals(f"{key}.{name}", item)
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
