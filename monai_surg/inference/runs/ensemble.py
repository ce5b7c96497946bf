"""Which runs in the folder of a cross-validation make its ensemble."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from monai_surg.errors import UserError
from monai_surg.files import read_json, write_json

MEMBERS = "ensemble.json"
_FORMAT_VERSION = 1


def is_study(folder: Path) -> bool:
    """Whether `folder` is the output of a study."""
    return (folder / "study.json").is_file()


def save_members(study: Path, runs: Sequence[Path]) -> None:
    """Record which of a study's runs make its ensemble. Those of its earlier settings stay on disk, but do not."""
    write_json(study / MEMBERS, {"format_version": _FORMAT_VERSION, "members": [run.name for run in runs]})


def member_folders(study: Path) -> list[Path]:
    """The runs of a finished `study folds`."""
    saved = (
        read_json(study / MEMBERS) if (study / MEMBERS).exists() else {"format_version": 1, "members": _folds(study)}
    )
    match saved:
        case {"format_version": 1, "members": [str(), *_] as names}:
            return [study / "runs" / Path(str(name)).name for name in names]
        case {"format_version": 1}:
            raise UserError(
                f"{study} is not a finished cross-validation of one arm, so it has no ensemble. "
                f"Give one of the runs in {study / 'runs'}, or run `monai-surg study folds` to its end."
            )
    raise UserError(f"{study / MEMBERS} is damaged, or from a newer monai-surg. Upgrade, or run the study again.")


def _folds(study: Path) -> list[str]:
    """The members of a study from before they were recorded, if its table and its runs leave no doubt."""
    if not (study / "results.csv").is_file():
        return []
    with (study / "results.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    names = sorted(path.name for path in study.glob("runs/*") if path.is_dir())
    found = [re.search(r"-fold-(\d+)(-seed-\d+)?-[0-9a-f]{12}$", name) for name in names]
    trainings = {each.groups() for each in found if each}
    one_arm = len({(row.get("arm"), row.get("status")) for row in rows}) == 1 and rows[0].get("status") == "finished"
    same_folds = {fold for fold, _ in trainings} == {row.get("fold") for row in rows}
    return names if one_arm and same_folds and len(trainings) == len(names) else []
