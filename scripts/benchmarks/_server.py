"""A labelling server in a process of its own, and a simulated user of its page's routes."""

import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import httpx
import numpy as np

from monai_surg.label.server.page import from_runs, to_runs

COMMAND = (sys.executable, "-c", "from monai_surg.cli.main import main; main()")


@contextmanager
def label_server(studies: Path, *options: str | Path) -> Iterator[str]:
    """Yield the server's address."""
    command = [*COMMAND, "label", studies, *options, "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = []
            while not (found := re.search(r"Label at (\S+)", line := process.stderr.readline())):
                if not line:
                    raise RuntimeError("".join(said))
                said.append(line)
            threading.Thread(target=process.stderr.read, daemon=True).start()
            yield found[1]
        finally:
            process.terminate()


class Page:
    """Makes the requests that the page makes."""

    def __init__(self, address: str) -> None:
        self._client = httpx.Client(base_url=f"{address}api/", timeout=None, trust_env=False)
        self.classes = {each["name"]: each["value"] for each in self.ask("GET", "state")["classes"]}

    def ask(self, method: str, path: str, **body: Any) -> Any:
        response = self._client.request(method, path, json=body or None)
        if response.is_error:
            raise RuntimeError(response.text)
        return response.json() if "json" in response.headers["content-type"] else response.content

    def open(self, name: str) -> tuple[np.ndarray, str]:
        """A frame's outlines and their revision."""
        frame = self.ask("GET", f"frames/{name}")
        return from_runs(frame["mask"], (frame["height"], frame["width"])), frame["revision"]

    def click(self, name: str, labels: np.ndarray, value: int, clicks: Sequence[tuple[int, int, bool]]) -> np.ndarray:
        answer = self.ask("POST", f"frames/{name}/click", mask=to_runs(labels), value=value, clicks=clicks)
        return from_runs(answer["mask"], labels.shape)

    def save(self, name: str, labels: np.ndarray, revision: str) -> None:
        self.ask("PUT", f"frames/{name}/label", mask=to_runs(labels), revision=revision, classes=list(self.classes))

    def wait_for_clicks(self) -> None:
        while not (clicks := self.ask("GET", "state")["clicks"])["ready"]:
            if clicks["problem"]:
                raise RuntimeError(clicks["problem"])
            time.sleep(0.5)

    def wait_for_training(self) -> None:
        while (training := self.ask("GET", "state")["training"])["busy"]:
            time.sleep(1)
        if training["error"]:
            raise RuntimeError(training["error"])


def largest_error(found: np.ndarray, truth: np.ndarray, known: np.ndarray) -> tuple[float, tuple[int, int, bool]]:
    """The depth of the deepest error among the `known` pixels, and the click in its middle."""
    errors = []
    for wrong, positive in ((truth & ~found, True), (found & ~truth, False)):
        depths = cv2.distanceTransform(np.pad(wrong & known, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
        y, x = np.unravel_index(depths.argmax(), depths.shape)
        errors.append((float(depths[y, x]), (int(x), int(y), positive)))
    return max(errors)
