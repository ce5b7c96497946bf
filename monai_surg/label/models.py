"""The studies' models: numbered runs in `models/`, and `served.json`, which says which one makes the proposals."""

from pathlib import Path

from monai_surg.data.hashing import digest, sampled_digest
from monai_surg.errors import UserError
from monai_surg.files import read_json, write_json
from monai_surg.inference.runs.run import Run, open_run

_FORMAT_VERSION = 1


class Models:
    """Which run is served, and where the next one goes.

    Args:
        start: a run to serve. Giving the same one again does not displace the models that were trained from it.
    """

    def __init__(self, studies: Path, start: Path | None = None) -> None:
        self.folder = studies / "models"
        self._pointer = self.folder / "served.json"
        match read_json(self._pointer) if self._pointer.exists() else None:
            case None:
                served, self._start = None, None
            case {"format_version": 1, "run": str(served), "started_from": earlier}:
                self._start = earlier
            case _:
                raise UserError(f"{self._pointer} does not name a model. Delete it, and give one with --run.")
        if start and (key := model_key(open_run(start))) != self._start:
            served, self._start = str(start.resolve()), key
        self.served = open_run(self.folder / served) if served else None

    def serve(self, run: Run) -> None:
        """Remember that `run` is served. A run of these studies is named so that the folder can be moved."""
        name = run.folder.name if run.folder.parent == self.folder else run.folder
        write_json(self._pointer, {"format_version": _FORMAT_VERSION, "run": name, "started_from": self._start})
        self.served = run

    def vacant(self) -> Path:
        """The folder for the next run."""
        numbers = [int(path.name) for path in self.folder.glob("*") if path.name.isdecimal()]
        return self.folder / f"{max(numbers, default=0) + 1:04d}"


def model_key(run: Run) -> str:
    """A key that changes with a run's weights and with how they are applied."""
    return digest(sampled_digest(run.weights), run.spec)
