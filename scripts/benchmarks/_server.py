"""A labelling server in a process of its own, and MONAI Label's client for it."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from monailabel.client import MONAILabelClient

COMMAND = (sys.executable, "-c", "from monai_surg.cli.main import main; main()")


@contextmanager
def label_server(studies: Path, *options: str | Path) -> Iterator[MONAILabelClient]:
    command = [*COMMAND, "label", studies, *options, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(found[0] for line in process.stderr if (found := re.search(r"http://[\d.:]+", line)))
            yield MONAILabelClient(url, tmpdir=str(studies.parent))
        finally:
            process.terminate()
