"""Every command from start to exit, in the order a user would run them, on a small input and a ten times larger one."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
import psutil
from monailabel.client import MONAILabelClient

from benchmarks import Figure, seconds
from benchmarks._server import COMMAND, label_server
from monai_surg.data.frames import frame_count
from monai_surg.engines import bundles_folder
from monai_surg.inference import load_predictor
from monai_surg.media.video import read_video_frames
from monai_surg.media.video_writer import write_video

SIZES = {"small": (40, (854, 480)), "large": (400, (1920, 1080))}  # labelled frames, and as many again in a video
STEPS = 10
TRAINING = f"--classes liver --steps {STEPS}"
SCRIPT = {
    "check": "check data --unlabelled videos",
    "train": f"train data {TRAINING} --unlabelled videos --out run",
    "distil": f"distil run data --unlabelled videos --steps {STEPS} --out student",
    "export": "export student --out export",
    "predict, video": "predict student videos --out video_overlay",
    "predict, frames": "predict student data/images --out frame_overlays",
    "evaluate": "evaluate student data --split all --out scores",
    "compare": "compare run student --out comparison",
    "study folds": f"study folds data {TRAINING} --folds 2 --out folds",
    "study ablation": f"study ablation data {TRAINING} --vary cutmix=0,1 --out ablation",
    "study plan": f"study plan data {TRAINING} --labelled .5,1 --unlabelled-fractions 0 --patient-fractions 1 --out p",
    "study rank": "study rank run student data --out rank",
    "label-import": "label-import videos imported",
    "label-next": "label-next data --run student --unlabelled videos",
    "sync": "sync run",
    "cache": "cache",
    "bundles": "bundles",
    "--help": "--help",
}


def measure(data: Path, scratch: Path) -> Iterator[Figure]:
    yield Figure("importing MONAI alone", _run([sys.executable, "-c", "import monai"], scratch)[0], "s")
    for name, (count, size) in SIZES.items():
        folder = scratch / name
        _write_inputs(data, folder, count, size)
        os.environ["MONAI_SURG_CACHE"] = str(folder / "cache")
        config = bundles_folder() / "surgical_anatomy" / "configs" / "train.yaml"
        options = f"--dataset_dir data --unlabelled_dir videos --classes liver --max_steps {STEPS} --output_dir stock"
        commands = {title: [*COMMAND, *words.split()] for title, words in SCRIPT.items()}
        bundle = [sys.executable, "-m", "monai.bundle", "run", "training", "--config_file", str(config)]
        for title, command in (commands | {"monai.bundle": [*bundle, *options.split()]}).items():
            taken, peak = _run(command, folder)
            yield Figure(f"{name}, {title}, with a peak of {peak:.1f} GB", taken, "s")
        yield from _through_monai_label(name, folder)
        yield Figure(f"{name}, the student's network alone on {count} frames", _bare(folder / "student", count), "s")


def _run(command: list[str], folder: Path) -> tuple[float, float]:
    """The seconds that a command takes, and its peak memory in GB."""
    with (folder / "output.txt").open("w") as output:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(command, cwd=folder, stdout=output, stderr=output)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
    if process.returncode:
        raise RuntimeError((folder / "output.txt").read_text())
    return time.perf_counter() - started, peak / 1e9


def _through_monai_label(name: str, folder: Path) -> Iterator[Figure]:
    labels = folder / "studies" / "labels" / "final"
    labels.mkdir(parents=True)
    for frame in (folder / "data" / "images").glob("*/*.jpg"):
        patient = frame.parent.name
        shutil.copy(frame, folder / "studies" / f"{patient}__{frame.name}")
        liver = cv2.imread(str(folder / "data" / "masks" / patient / f"{frame.stem}.png"), cv2.IMREAD_GRAYSCALE) == 2
        cv2.imwrite(str(labels / f"{patient}__{frame.stem}.png"), liver.view(np.uint8))
    started = time.perf_counter()
    with label_server(folder / "studies", "--classes", "liver") as address:
        client = MONAILabelClient(address, tmpdir=str(folder))
        (model,) = client.info()["trainers"]
        yield Figure(f"{name}, label, until it answers", time.perf_counter() - started, "s")
        started = time.perf_counter()
        client.train_start(model, {"max_steps": STEPS})
        while (status := client.train_status())["status"] == "RUNNING":
            time.sleep(0.2)
        if status["status"] != "DONE":
            raise RuntimeError(status["details"])
        yield Figure(f"{name}, MONAI Label, until the new model is served", time.perf_counter() - started, "s")


def _bare(run: Path, count: int) -> float:
    predictor = load_predictor(run)
    pixels = np.zeros((count, 3, *predictor.spec.size), np.uint8)
    return seconds(lambda: predictor.runtime(pixels), 2)


def _write_inputs(data: Path, folder: Path, count: int, size: tuple[int, int]) -> None:
    """Real frames and masks at another size, and a video of a training patient played over and over."""
    source = data / "cholecseg8k"
    frames = sorted((source / "images").glob("*/*.jpg"))
    for frame in (frames[index * len(frames) // count] for index in range(count)):
        mask = source / "masks" / frame.parent.name / f"{frame.stem}.png"
        for path, how in ((frame, cv2.INTER_CUBIC), (mask, cv2.INTER_NEAREST_EXACT)):
            copy = folder / "data" / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(copy), cv2.resize(cv2.imread(str(path), cv2.IMREAD_UNCHANGED), size, interpolation=how))
    for table in ("classes.json", "split.json"):
        shutil.copyfile(source / table, folder / "data" / table)
    clip = next((data / "clips").glob("video25*"))
    pictures = [cv2.resize(f.transpose(1, 2, 0), size) for f in read_video_frames(clip, range(frame_count(clip) or 0))]
    played = islice(cycle(pictures + pictures[::-1]), count)
    write_video(folder / "videos" / "operation.mp4", (picture.transpose(2, 0, 1) for picture in played))
