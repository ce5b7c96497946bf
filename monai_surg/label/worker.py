"""One training, in a process of its own so that stopping it frees everything and a crash leaves the server up.

The job is a line of JSON on standard input, and each report is a line of JSON on standard output.
"""

import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from monai_surg.errors import explain
from monai_surg.progress import show_messages

_SECONDS_BETWEEN_REPORTS = 0.5


def _report(**facts: Any) -> None:
    with suppress(BrokenPipeError):
        print(json.dumps(facts), flush=True)


def _stop_with_the_server() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def work(job: dict[str, Any]) -> None:
    """Train `bundle` with `quick` and `settings`, then score the run and any `served` one, which may need `trust`."""
    from monai_surg.engines import train
    from monai_surg.inference import open_run
    from monai_surg.label.contest import contest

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
