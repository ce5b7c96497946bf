"""From an MLflow run's id back to its model. MLflow holds no paths, so the way back is kept in the state folder."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from monai_surg.errors import UserError
from monai_surg.files import read_json, state_folder, write_json
from monai_surg.handlers.mlflow_store import artifacts_of, is_missing, open_store, tracking_store
from monai_surg.inference.runs.ensemble import is_study
from monai_surg.inference.runs.run import is_finished, open_run

if TYPE_CHECKING:
    from mlflow.entities import Run

RECEIPT = "tracking.json"
BUNDLE = "bundle"
"""The folder of a run's artifacts that holds its shareable bundle, if that was logged."""
_SEARCH_DEPTH = 3


def is_run_id(source: str | Path) -> bool:
    """Whether `source` is an MLflow id, and not the name of a folder."""
    return bool(re.fullmatch(r"[0-9a-f]{32}", str(source))) and not Path(source).exists()


def fetch_run(run_id: str, tracking_uri: str | None = None) -> Run:
    """Read a run's record from its store."""
    from mlflow.exceptions import MlflowException

    uri = tracking_store(tracking_uri)
    missing = UserError(f"MLflow did not give the run {run_id}. Check the id, and name its store with --tracking-uri.")
    if is_missing(uri):
        raise missing
    try:
        return open_store(uri).get_run(run_id)
    except MlflowException as error:
        raise missing from error


def remember_folder(run_id: str, folder: Path) -> None:
    """Note which output folder an MLflow run belongs to."""
    write_json(state_folder() / "runs" / f"{run_id}.json", {"format_version": 1, "folder": folder.absolute()})


def find_run(source: str | Path, tracking_uri: str | None = None) -> Path:
    """Return the folder of a run that is given by its MLflow id. Anything else is returned as it is.

    That is the folder that it was trained into, or one below the current folder, or else a download of its bundle.
    """
    if not is_run_id(source):
        return Path(source)
    run_id = str(source)
    for folder in _candidates(run_id):
        with suppress(UserError, OSError, KeyError):
            if run_id in _ids_of(folder):
                return folder
    from mlflow.exceptions import MlflowException

    run = fetch_run(run_id, tracking_uri)
    try:
        return _download_bundle(run_id, run, tracking_store(tracking_uri))
    except (MlflowException, FileNotFoundError, UserError) as error:
        raise UserError(
            f"The model of the run {run_id} is not where it was trained, nor below this folder, and MLflow did not "
            "give it. Give its folder, or have its owner log it with: monai-surg sync RUN --bundle"
        ) from error


def _download_bundle(run_id: str, run: Run, uri: str) -> Path:
    folder = state_folder() / "runs" / run_id
    folder.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        downloaded = Path(artifacts_of(run, uri).download_artifacts(BUNDLE, scratch))
        open_run(downloaded)  # an upload that was cut short must not be kept
        shutil.rmtree(folder, ignore_errors=True)
        downloaded.rename(folder)
    return folder


def _candidates(run_id: str) -> Iterator[Path]:
    noted = state_folder() / "runs" / f"{run_id}.json"
    if noted.is_file():
        yield Path(read_json(noted)["folder"])
    yield noted.with_suffix("")
    for depth in range(_SEARCH_DEPTH + 1):
        yield from Path().glob("[!.]*/" * depth) if depth else [Path()]


def _ids_of(folder: Path) -> Iterator[str]:
    """A folder's own records of its id. They differ if its logs went to a new run after a deletion."""
    if is_finished(folder):
        yield open_run(folder).training["mlflow_run_id"]
    if (is_finished(folder) or is_study(folder)) and (folder / "private" / RECEIPT).is_file():
        yield read_json(folder / "private" / RECEIPT)["runs"]["run"]
