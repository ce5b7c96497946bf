"""Finding and opening an MLflow store.

The package talks to MLflow's store interface and not to `MlflowClient`, which sends telemetry and prints links on
standard output unless the whole process's environment tells it not to.
"""

import os
import re
from contextlib import nullcontext
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from filelock import FileLock

from monai_surg.errors import UserError
from monai_surg.files import state_folder

if TYPE_CHECKING:
    from mlflow.store.tracking.abstract_store import AbstractStore

_SQLITE = "sqlite:///"
_ARTIFACTS = "mlflow-artifacts:/"  # MLflow's default would write the current folder's path into the store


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


def open_store(uri: str) -> "AbstractStore":
    """Open the store at a URI from `tracking_store`, creating an SQLite one where it is new."""
    from mlflow.tracking import _get_store
    from mlflow.utils.logging_utils import suppress_logs

    alone = FileLock(state_folder() / "mlflow.lock") if uri.startswith(_SQLITE) else nullcontext()
    with alone, suppress_logs("mlflow.store.db.utils", re.compile("database tables")):
        return _get_store(uri, _ARTIFACTS)


def experiment_id(store: "AbstractStore", name: str) -> str:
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
