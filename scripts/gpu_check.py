"""The checks of gpu_check.sh. Each runs even if an earlier one has failed, and any failure is a non-zero exit."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import av
import torch
from benchmarks import training, video

from monai_surg.data.synthetic import draw_scene, write_dataset
from monai_surg.inference import open_run
from monai_surg.media.video_writer import write_video
from monai_surg.networks import choose_device, describe_device

DEVICE = choose_device()
GPU = DEVICE.type == "cuda"
COMMAND = [sys.executable, "-c", "from monai_surg.cli.main import main; main()"]
FRAME_SIZE = (480, 854) if GPU else (120, 214)
STEPS = 200 if GPU else 100
SMALL_RECIPE = {"weights": "none"} | ({} if GPU else {"depth": 3, "height": 84})
BUNDLES = {
    "surgical_anatomy": {"passes": 20 if GPU else 3, **SMALL_RECIPE},  # unlabelled frames join past the middle
    "liver_mean_teacher": {},
    "critical_structures": {"weights": "none"} | ({} if GPU else {"height": 64}),
}
LEAST_DICE = 0.5  # of the drawn liver. A working run passes 0.8, and one that broken kernels spoil stays near 0
VIDEO_FRAMES = 50


def train_command(bundle: str, out: str, steps: int, **settings: object) -> list[str]:
    overrides = [f"--set={key}={value}" for key, value in (BUNDLES[bundle] | settings).items()]
    return [*COMMAND, "train", "data", f"--bundle={bundle}", f"--out={out}", f"--steps={steps}", "--resume", *overrides]


def train(bundle: str, out: str, **settings: object) -> Iterator[str]:
    finds_liver = bundle != "critical_structures"
    subprocess.run(train_command(bundle, out, STEPS if finds_liver else STEPS // 4, **settings), check=True)
    record = open_run(out).training
    used, dice = record["settings"], record["scores"].get("liver/dice")
    yield f"{record['steps']} steps on {used['device_used']} in {used['precision_used']}"
    assert used["device_used"] == DEVICE.type
    if finds_liver:
        yield f"liver Dice {dice:.3f}"
        assert dice > LEAST_DICE


def resume_after_sigterm() -> Iterator[str]:
    """Signal the whole process group, as torchrun and Slurm do, once the first losses have been logged."""
    steps, journal = 1000 if GPU else 300, Path("resumed", "private", "tracking.jsonl")
    command = train_command("liver_mean_teacher", "resumed", steps, height=64, batch_size=8 if GPU else 2)
    with subprocess.Popen(command, start_new_session=True) as process:
        while process.poll() is None and not (journal.exists() and "train/loss" in journal.read_text()):
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGTERM)
    saved = torch.load(journal.with_name("state.pt"), map_location="cpu")["stages"][0]["iteration"]
    yield f"saved at step {saved} of {steps}"
    assert 0 < saved < steps and '"KILLED"' in journal.read_text()
    subprocess.run(command, check=True)
    assert open_run("resumed").training["steps"] == steps


def predict() -> Iterator[str]:
    write_video(Path("new.mp4"), (draw_scene(9, n / 25, FRAME_SIZE)[0] for n in range(VIDEO_FRAMES)), 25)
    summary = subprocess.check_output([*COMMAND, "predict", "surgical_anatomy", "new.mp4", "--out=overlay", "--json"])
    with av.open("overlay/overlay.mp4") as overlay:
        frames = sum(1 for _ in overlay.decode())
    yield f"{frames} frames in {json.loads(summary)['seconds']:.1f} s"
    assert frames == VIDEO_FRAMES


def main() -> None:
    scratch, started = Path.cwd(), time.monotonic()
    data = write_dataset(scratch / "data", patients=6, frames=8, unlabelled=4, size=FRAME_SIZE)
    checks: dict[str, Callable[[], Iterator[object]]] = {name: partial(train, name, name) for name in BUNDLES}
    checks |= {"float16": partial(train, "liver_mean_teacher", "float16", precision="float16")} if GPU else {}
    checks |= {"resuming": resume_after_sigterm, "predict": predict}
    checks["mean teacher's speed"] = partial(training.mean_teacher, data, scratch, quick=not GPU, max_steps=STEPS // 2)
    checks["recipe's speed"] = partial(training.default_recipe, data, scratch, max_steps=STEPS // 2, **SMALL_RECIPE)
    checks["video's speed"] = partial(video.measure, None, scratch, scratch / "surgical_anatomy", str(DEVICE))
    print(f"Checking {describe_device(DEVICE)} with torch {torch.__version__}", flush=True)
    failed = []
    for name, check in checks.items():
        try:
            for line in check():
                print(f"{name}: {line}", flush=True)
        except Exception:
            traceback.print_exc()
            failed.append(name)
    print(f"{len(checks) - len(failed)} of {len(checks)} checks passed in {time.monotonic() - started:.0f} s")
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(MONAI_SURG_CACHE=f"{folder}/cache", MONAI_SURG_HOME=f"{folder}/state")
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{folder}/mlflow.db"
        os.chdir(folder)
        main()
