"""One training, in a process of its own so that stopping it frees everything and a crash leaves the server up.

The job is a line of JSON on standard input, and each report is a line of JSON on standard output.
"""

import json
import os
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from monai_surg.errors import explain
from monai_surg.process import start_command

_SECONDS_BETWEEN_REPORTS = 0.5
_NICENESS = 10


def work(job: dict[str, Any]) -> None:
    """Train `bundle` with `quick` and `settings` on the placed patients of `studies`, and validate the run.

    It is compared with any `served` run, which may need `trust`.
    """
    from monai_surg.data.catalogue import Record
    from monai_surg.data.datalist import save_datalist
    from monai_surg.data.loading import read_catalogue
    from monai_surg.engines import train
    from monai_surg.inference import open_run
    from monai_surg.label.split import side_key
    from monai_surg.label.store import patient_of
    from monai_surg.label.validation import validate

    reported = 0.0

    def on_progress(done: float) -> None:
        nonlocal reported
        if done >= 1 or time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
            reported = time.monotonic()
            _report(progress=done)

    settings, sides = job["settings"], job["sides"]
    catalogue = read_catalogue(job["studies"], **settings.pop("data_options", {}))

    def side_of(record: Record) -> str | None:
        """A table of patients may have renamed the frame's patient. The side that sees less counts."""
        own = {sides.get(side_key(name)) for name in (record.patient, patient_of(record.name))}
        return next((side for side in ("test", "val", "train") if side in own), None)

    records = (replace(record, split=side_of(record)) for record in catalogue.records)
    with tempfile.TemporaryDirectory() as scratch:
        datalist = Path(scratch, "studies.json")
        save_datalist(replace(catalogue, records=tuple(record for record in records if record.split)), datalist)
        run = train(job["bundle"], quick=job["quick"], on_progress=on_progress, **settings | {"dataset_dir": datalist})
    served = open_run(job["served"]) if job["served"] else None
    _report(validation=asdict(validate(run, served, device=settings.get("device", "auto"), trust=job["trust"])))


def _report(**fields: Any) -> None:
    with suppress(BrokenPipeError):
        print(json.dumps(fields), flush=True)


def _stop_with_the_server() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    """Do the job on standard input, at a priority that lets the server's clicks go first."""
    if hasattr(os, "nice"):
        os.nice(max(_NICENESS - os.nice(0), 0))
    start_command()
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
