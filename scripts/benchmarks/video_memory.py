"""The peak memory of `predict` on a short video and on a long one. Frames and network are small, to save time."""

import os
import subprocess
import sys
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

from benchmarks import Figure
from monai_surg.data.synthetic import draw_scene
from monai_surg.inference import ModelSpec, load_predictor
from monai_surg.inference.runs.writer import save_run
from monai_surg.media.video_writer import write_video
from monai_surg.networks import PyramidUNet


def measure(data: Path, scratch: Path) -> Iterator[Figure]:
    config = {"_target_": "monai_surg.networks.PyramidUNet", "widths": [4, 8]}
    save_run(scratch / "run", PyramidUNet(widths=(4, 8)), config, ModelSpec(("liver",), (32, 48)), {})
    load_predictor(scratch / "run")  # converted now, or the short video's peak would be the converter's
    scenes = [draw_scene(0, index / 25, (72, 128))[0] for index in range(200)]
    peaks = []
    for count in (200, 20_000):
        write_video(scratch / f"{count}.mp4", islice(cycle(scenes), count))
        peaks.append(peak_memory("predict", scratch / "run", scratch / f"{count}.mp4", "--out", scratch / str(count)))
        yield Figure(f"peak memory, {count} frames", peaks[-1], "MiB")
    yield Figure("growth", 100 * (peaks[1] / peaks[0] - 1), "%", at_most=10)


def peak_memory(*arguments: str | Path) -> float:
    """The command's own high-water mark on Linux. The one that `wait` reports would include this process's."""
    report = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"
    program = f"{report}; from monai_surg.cli.main import main; main()"
    command = [sys.executable, "-c", program, *map(os.fspath, arguments)]
    status = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
