"""A run's output folder: claimed by one process, never overwritten, and resumed only with what it started with."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from monai_surg import distributed
from monai_surg.errors import UserError
from monai_surg.files import exclusive, read_json, require_vacant, write_json
from monai_surg.inference.runs.run import is_finished

_FORMAT_VERSION = 2


class OutputFolder:
    """The folder that becomes the run's bundle. All that names the user's files stays in `private`.

    Args:
        path: a new or empty folder.
        resume: also accept one that holds the interrupted run.
    """

    def __init__(self, path: str | Path, *, resume: bool = False) -> None:
        self.path = Path(path)
        self.private = self.path / "private"
        self.resume = resume
        self._terms = self.private / "terms.json"

    @property
    def finished(self) -> bool:
        return self._terms.exists() and is_finished(self.path)

    def check(self) -> None:
        """Refuse a folder that holds anything but the run to be resumed."""
        if self.resume and self.private.is_dir():
            return
        if self._terms.exists() and not self.finished:
            raise UserError(f"{self.path} holds an unfinished run. Add --resume to go on, or choose another folder.")
        require_vacant(self.path)

    @contextmanager
    def claim(self, terms: Mapping[str, Any], choices: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Hold the folder during the block, and yield the `choices` that the run began with.

        Args:
            terms: the data and the settings. A resumed run must have the same.
            choices: what was decided by measurement, and has to stay as it was.
        """
        with ExitStack() as held:
            if distributed.is_rank_zero():
                self.check()
                self.private.mkdir(mode=0o700, parents=True, exist_ok=True)
                busy = f"Another process is training into {self.path}. Stop it, or wait for it."
                held.enter_context(exclusive(self.private / "lock", busy))
                for leftover in self.path.glob("*/.*.partial*"):
                    leftover.unlink()
                if not self._terms.exists():
                    write_json(self._terms, {"format_version": _FORMAT_VERSION, "terms": terms, "choices": choices})
            distributed.all_gather(None)
            began = read_json(self._terms)
            self._refuse_changes(began["terms"], terms, began["format_version"])
            yield began["choices"]

    def _refuse_changes(self, before: Mapping[str, Any], now: Mapping[str, Any], version: int) -> None:
        if version > _FORMAT_VERSION:
            raise UserError(f"{self.path} was written by a newer monai-surg. Upgrade to resume it.")
        keys = {*before, *now}
        if version == 1:  # it has other wiring and defaults, and fewer of the recipe's choices
            keys = {
                key for key in before.keys() & now.keys() if ".handlers." not in key and f"recipe.{key}" not in before
            }
        changes = [
            f"{k} was {before.get(k)} and is now {now.get(k)}" for k in sorted(keys) if before.get(k) != now.get(k)
        ]
        if changes:
            raise UserError(
                f"{self.path} cannot be resumed, because {'; '.join(changes)}. Restore the data and the settings, or "
                f"start from its weights in a new folder with --init {self.path}."
            )
