"""The peak memory of `predict` on one minute and on two hours.

To save time, frames and network are small, and every fifth frame is taken.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import av

from benchmarks import Figure
from monai_surg.data.synthetic import draw_scene
from monai_surg.inference import ModelSpec, load_predictor
from monai_surg.inference.runs.writer import save_run
from monai_surg.media.video_writer import write_video
from monai_surg.networks import PyramidUNet

LOOP_SECONDS, RATE = 12, 25


def measure(data: Path | None, scratch: Path) -> Iterator[Figure]:
    config = {"_target_": "monai_surg.networks.PyramidUNet", "widths": [4, 8]}
    save_run(scratch / "run", PyramidUNet(widths=(4, 8)), config, ModelSpec(("liver",), (16, 48)), {})
    load_predictor(scratch / "run")  # converted now, or the short video's peak would be the converter's
    write_video(scratch / "loop.mp4", (draw_scene(0, n / RATE, (36, 64))[0] for n in range(LOOP_SECONDS * RATE)), RATE)
    peaks = []
    for minutes in (1, 120):
        video = repeated(scratch / "loop.mp4", scratch / f"{minutes}.mp4", 60 * minutes // LOOP_SECONDS)
        peaks.append(peak_memory("predict", scratch / "run", video, "--out", scratch / str(minutes), "--stride", "5"))
        yield Figure(f"peak memory, {minutes} min of video", peaks[-1], "MiB")
    yield Figure("growth", 100 * (peaks[1] / peaks[0] - 1), "%", at_most=10)


def repeated(source: Path, target: Path, times: int) -> Path:
    with av.open(str(target), "w") as output:
        for loop in range(times):
            with av.open(str(source)) as container:
                stream = output.streams[0] if loop else output.add_stream_from_template(container.streams[0])
                for packet in container.demux():
                    if packet.size:
                        packet.pts = packet.dts = packet.pts + int(loop * LOOP_SECONDS / packet.time_base)
                        packet.stream = stream
                        output.mux(packet)
    return target


def peak_memory(*arguments: str | Path) -> float:
    """The command's own high-water mark on Linux. The one that `wait` reports would include this process's."""
    report = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"
    program = f"{report}; from monai_surg.cli.main import main; main()"
    command = [sys.executable, "-c", program, *map(os.fspath, arguments)]
    status = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
