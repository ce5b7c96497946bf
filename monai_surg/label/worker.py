"""One training, in a process of its own so that stopping it frees everything and a crash leaves the server up.

The job is a line of JSON on standard input, and each report is a line of JSON on standard output.
"""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from monai_surg.data.catalogue import class_key
from monai_surg.data.loading import read_catalogue
from monai_surg.errors import explain
from monai_surg.inference import Run, Scores, evaluate, load_predictor, open_run
from monai_surg.progress import show_messages

_SECONDS_BETWEEN_REPORTS = 0.5


def contest(new: Run, old: Run | None, *, device: str = "auto", trust: bool = False) -> list[float]:
    """Return the Dice of `new`, and then of any `old`, on the labels that validated `new`."""
    catalogue = read_catalogue(new.folder / "private" / "datalist.json")
    records = [record for record in catalogue.records if record.mask and record.split == "val"]
    predictors = [load_predictor(run.folder, device=device, trust=trust) for run in (new, old) if run]
    while True:
        versions = [record.mask.path.stat().st_ctime_ns for record in records if record.mask]
        scores = [evaluate(predictor, records) for predictor in predictors]
        if versions == [record.mask.path.stat().st_ctime_ns for record in records if record.mask]:
            return comparable_dice(scores)  # otherwise a label was corrected between the two


def comparable_dice(models: Sequence[Scores]) -> list[float]:
    """Each model's mean Dice over the same classes: those that the labels show. A class that it lacks scores 0."""
    shown, dice = set(), []
    for scores in models:
        frames = scores.frames
        shown |= set(map(class_key, frames["class"][frames["pixels_tp"] + frames["pixels_fn"] > 0]))
        dice.append(scores.patients.groupby(scores.patients["class"].map(class_key))["dice"].mean())
    shown -= set.intersection(*(set(map(class_key, scores.unions)) for scores in models))  # or they would count twice
    return [float(each.reindex(sorted(shown), fill_value=0).mean()) if shown else 0.0 for each in dice]


def _report(**fields: Any) -> None:
    with suppress(BrokenPipeError):
        print(json.dumps(fields), flush=True)


def _stop_with_the_server() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def work(job: dict[str, Any]) -> None:
    """Train `bundle` with `quick` and `settings`, then score the run and any `served` one, which may need `trust`."""
    from monai_surg.engines import train

    reported = 0.0

    def on_progress(done: float) -> None:
        nonlocal reported
        if done >= 1 or time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
            reported = time.monotonic()
            _report(progress=done)

    run = train(job["bundle"], quick=job["quick"], on_progress=on_progress, **job["settings"])
    served = open_run(job["served"]) if job["served"] else None
    _report(dice=contest(run, served, device=job["settings"].get("device", "auto"), trust=job["trust"]))


def main() -> None:
    show_messages()
    job = json.loads(sys.stdin.readline())
    threading.Thread(target=_stop_with_the_server, daemon=True).start()
    try:
        work(job)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        _report(error=explain(error) or repr(error))
        if explain(error) is None:
            raise
        sys.exit(1)


if __name__ == "__main__":
    main()
