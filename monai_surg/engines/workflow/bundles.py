"""Running the installed bundles from Python, through the same `ConfigWorkflow` as `monai.bundle`."""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from monai_surg import distributed, process
from monai_surg.engines.workflow.overrides import unknown_id
from monai_surg.engines.workflow.settings import NAMES, PATHS, normalise
from monai_surg.errors import UserError, explain, suggest
from monai_surg.inference.runs.run import Run, open_run

if TYPE_CHECKING:
    from monai.bundle import ConfigWorkflow

DEFAULT_BUNDLE = "surgical_anatomy"


def bundles_folder() -> Path:
    """The folder of the bundles: inside the package when installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[2]
    return package / "bundles" if (package / "bundles").is_dir() else package.parent / "bundles"


def bundle_configs(bundle: str) -> Path:
    """The `configs/` of an installed bundle, by its name, or of the user's own, by its folder."""
    installed = sorted(path.name for path in bundles_folder().iterdir())
    configs = (bundles_folder() / bundle if bundle in installed else Path(bundle)) / "configs"
    if not (configs / "train.yaml").is_file():
        raise UserError(
            f"There is no bundle '{bundle}'.{suggest(bundle, installed)} Choose from {', '.join(installed)}."
        )
    return configs


def train(
    bundle: str = DEFAULT_BUNDLE,
    *,
    quick: bool = False,
    overlays: Sequence[str] = (),
    on_progress: Callable[[float], None] | None = None,
    **settings: Any,
) -> Run:
    """Train with a bundle and return the run.

    Args:
        bundle: the name of an installed bundle, or the folder of your own.
        quick: apply the bundle's `quick.yaml`, where it has one.
        overlays: the names of further files in its `configs/` to apply.
        on_progress: called after each step with the share of the training that is done. It may raise to stop it.
        settings: overrides of the bundle's ids, such as `dataset_dir`, `output_dir` and `max_minutes`.

    Messages go to the logger `monai_surg`. To see progress in a notebook, call `logging.basicConfig(level="INFO")`.
    """
    with _contained():
        workflow = _initialized(bundle, quick, overlays, {"started": time.time(), **settings})
        workflow.parser.get_parsed_content("budget").on_progress = on_progress
        workflow.run()
        workflow.finalize()
    distributed.all_gather(None)  # the first process has written the run
    return open_run(workflow.parser.get_parsed_content("output_dir"))


def check_settings(bundle: str = DEFAULT_BUNDLE, *, quick: bool = False, **settings: Any) -> None:
    """Refuse a mistyped id, a bad value or an occupied `output_dir`, without reading the data."""
    with _contained():
        _initialized(bundle, quick, (), settings)


def unwrap(boxed: tuple[Any]) -> Any:
    """Return a value that was put in a tuple, which is the one container that MONAI's parser does not look into."""
    return boxed[0]


def _initialized(bundle: str, quick: bool, overlays: Sequence[str], settings: dict[str, Any]) -> ConfigWorkflow:
    process.import_monai()
    from monai.bundle import ConfigWorkflow

    from monai_surg.engines.workflow.config import RunningConfig, add_shared

    configs = bundle_configs(bundle)
    names = ["train", *(["quick"] if quick and (configs / "quick.yaml").exists() else []), *overlays]
    workflow = ConfigWorkflow([str(configs / f"{name}.yaml") for name in names], logging_file=False)
    add_shared(workflow.parser.get()).update(config=RunningConfig(workflow), bundle_root=configs.absolute().parent)
    for key, value in settings.items():
        try:
            workflow.parser[key] = _as_text(key, value)
        except (KeyError, IndexError, ValueError) as error:
            raise unknown_id(key.split("#")[0], workflow.parser.get()) from error
    workflow.initialize()
    return workflow


def _as_text(key: str, value: Any) -> Any:
    """Keep a path or a name that starts with $, @ or % from being evaluated as part of the config."""
    if key in (*PATHS, *NAMES) and isinstance(value, str) and value.startswith(("$", "@")):
        return Path(value) if key in PATHS else normalise(key, value.split(","))
    if key in ("data_options", "run_name", "experiment_name") and isinstance(value, dict | str):
        return {"_target_": f"{__name__}.unwrap", "boxed": (value,)}
    return normalise(key, value) if key in (*PATHS, *NAMES) else value


@contextmanager
def _contained() -> Iterator[None]:
    """Undo what a workflow does to the process, and raise a user's mistake as it is, without MONAI's wrappers."""
    import torch

    def keep(record: logging.LogRecord) -> bool:  # MONAI warns, on standard output, that logging is left to the caller
        return "skipping logging" not in record.getMessage()

    search_path, workflow_log = list(sys.path), logging.getLogger("monai.bundle.workflows")
    workflow_log.addFilter(keep)
    try:
        with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
            yield
    except RuntimeError as error:
        if message := explain(error):
            raise UserError(message) from error
        raise
    finally:
        workflow_log.removeFilter(keep)
        sys.path[:] = search_path
