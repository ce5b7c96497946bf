"""Finding and opening an MLflow store.

The package talks to MLflow's store interface and not to `MlflowClient`, which sends telemetry and prints links on
standard output unless the whole process's environment tells it not to.
"""

import json
import os
import re
from contextlib import nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from filelock import FileLock

from monai_surg.errors import UserError, suggest
from monai_surg.files import state_folder

if TYPE_CHECKING:
    from mlflow.entities import Run
    from mlflow.store.artifact.artifact_repo import ArtifactRepository
    from mlflow.store.tracking.abstract_store import AbstractStore

_SQLITE = "sqlite:///"
_ARTIFACTS = "mlflow-artifacts:/"  # MLflow's default would write the current folder's path into the store
_VIEW = "monai-surg"
_COLUMNS = {
    "metrics": ("dice", "dice_low", "dice_high", "steps"),
    "params": ("classes", "method", "encoder", "data.labelled_frames"),
}


def tracking_store(uri: str | None = None) -> str:
    """Return `uri`, or else `MLFLOW_TRACKING_URI`, or else the URI of `mlflow.db` in the current folder.

    An SQLite URI comes back absolute, and with the `%` and `?` of its folder's name escaped.
    """
    uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}mlflow.db"
    if uri.startswith("file:") or not ("://" in uri or uri.startswith("databricks")):
        raise UserError(f"MLflow cannot log to '{uri}'. Give sqlite:///PATH/mlflow.db or a server's address.")
    if not uri.startswith(_SQLITE):
        return uri
    path = Path(uri.removeprefix(_SQLITE))
    folder = path.parent if path.parent.is_dir() else Path(unquote(str(path.parent)))
    return _SQLITE + str(Path(str(folder.absolute()).replace("%", "%25").replace("?", "%3F"), path.name))


def is_missing(uri: str) -> bool:
    """Whether `uri` names an SQLite file that does not exist, and that `open_store` would create."""
    return uri.startswith(_SQLITE) and not Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0])).is_file()


def open_store(uri: str) -> AbstractStore:
    """Open the store at a URI from `tracking_store`, creating an SQLite one where it is new."""
    from mlflow.tracking import _get_store
    from mlflow.utils.logging_utils import suppress_logs

    alone = FileLock(state_folder() / "mlflow.lock") if uri.startswith(_SQLITE) else nullcontext()
    with alone, suppress_logs("mlflow.store.db.utils", re.compile("database tables")):
        return _get_store(uri, _ARTIFACTS)


def experiment_id(store: AbstractStore, name: str) -> str:
    """Find or create an experiment. A deleted one keeps its name, so "NAME (2)" and so on take its place."""
    from mlflow.exceptions import MlflowException

    for number in count(1):
        numbered = f"{name} ({number})" if number > 1 else name
        if (found := store.get_experiment_by_name(numbered)) is None:
            try:
                return store.create_experiment(numbered, None, [])
            except MlflowException:
                if (found := store.get_experiment_by_name(numbered)) is None:  # unless another run was quicker
                    raise
        if found.lifecycle_stage == "active":
            break
    return found.experiment_id


def keep_artifacts_locally(store: AbstractStore, run: Run) -> None:
    """Give a run in a database a folder for its artifacts, where only a server could have taken them.

    That folder's path goes into the database. So it is in the state folder, and not beside the database in a folder
    that may be named after a patient. It is set for each run, which leaves the experiment as it is for other users.
    """
    if hasattr(store, "engine") and run.info.artifact_uri.startswith(_ARTIFACTS):
        from sqlalchemy import text

        folder = state_folder().absolute() / "artifacts" / run.info.run_id
        with store.engine.begin() as connection:
            update = text("UPDATE runs SET artifact_uri = :uri WHERE run_uuid = :id")
            connection.execute(update, {"uri": folder.as_uri(), "id": run.info.run_id})


def artifacts_of(run: Run, uri: str) -> ArtifactRepository:
    """Where the artifacts of a run in the store `uri` are."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(run.info.artifact_uri, tracking_uri=uri)


def runs_page(uri: str, experiment: str | None = None) -> str:
    """The path of the page that lists an experiment's runs with their Dice. By default, that with the latest run.

    MLflow takes a table's columns only from a view that is saved in a tag of the experiment, so this sets one.
    """
    from mlflow.entities import ExperimentTag, ViewType
    from mlflow.exceptions import MlflowException

    try:
        store = open_store(uri)
        ids = {each.name: each.experiment_id for each in store.search_experiments(max_results=1000)}
        if experiment is not None and experiment not in ids:
            raise UserError(f"MLflow has no experiment '{experiment}'.{suggest(experiment, ids)} Leave it out.")
        among = [ids[experiment]] if experiment else list(ids.values())
        latest = store.search_runs(among, "", ViewType.ACTIVE_ONLY, max_results=1)
    except MlflowException as error:
        raise UserError(f"MLflow did not answer ({error.message}). Check the store's address.") from error
    if not latest:
        raise UserError("MLflow has no runs there yet. Train first, or name another store with --tracking-uri.")
    found = latest[0].info.experiment_id
    page = f"/#/experiments/{found}/runs?workflowType=machine_learning"
    view = {"selectedColumns": [f"{kind}.`{name}`" for kind, names in _COLUMNS.items() for name in names]}
    with suppress(MlflowException):  # a store that may only be read keeps its usual columns
        store.set_experiment_tag(found, ExperimentTag(f"mlflow.sharedViewState.{_VIEW}", json.dumps(view)))
        page += f"&viewStateShareKey={_VIEW}"
    return page
