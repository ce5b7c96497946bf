"""Kill training with SIGKILL at random moments, resume it, and compare the weights with an undisturbed run's.

python scripts/kills.py [--kills 30]
"""

import argparse
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import torch

SETTINGS = {
    "liver_mean_teacher": {"widths": [4, 8, 8], "height": 32, "batch_size": 4, "max_steps": 60},
    "critical_structures": {
        "weights": "none",
        "height": 64,
        "batch_size": 2,
        "max_steps": 12,
        "pretraining_epochs": 99,
    },
    "surgical_anatomy": {"encoder": "test_vit", "weights": "none", "height": 32, "passes": 0, "max_steps": 60},
}


def attempt(bundle: str, folder: Path, name: str, lifetime: float | None) -> None:
    """Train or resume, saving often so that kills land in saves too, and die after `lifetime` seconds."""
    from monai_surg.engines import run, train

    run.Checkpoints = partial(run.Checkpoints, seconds=0.1, most_of_the_time=0.5)
    torch.set_num_threads(1)
    if lifetime is not None:
        timer = threading.Timer(lifetime, os.kill, (os.getpid(), signal.SIGKILL))
        timer.daemon = True
        timer.start()
    folders = {"dataset_dir": folder / "data", "output_dir": folder / name, "cache_dir": folder / f"{name}-cache"}
    store = f"sqlite:///{folder}/mlflow.db"
    train(bundle, quick=True, resume=True, precision="float32", tracking_uri=store, **folders, **SETTINGS[bundle])


def stage_reached(run: Path) -> str:
    if (run / "configs" / "metadata.json").exists():
        return "after the model was written"
    if not (run / "private" / "state.pt").exists():
        return "before the first save"
    stages = torch.load(run / "private" / "state.pt", weights_only=True)["stages"]
    return f"{'after' if stages[-1]['progress'] >= 1 else 'in'} stage {len(stages)}"


def survive(bundle: str, folder: Path, kills: int, seed: int = 0) -> Counter[str]:
    """Return where the kills landed. Raise if a run does not resume, or ends with other weights or MLflow runs."""
    from mlflow import MlflowClient

    context, rng, landed = get_context("forkserver"), random.Random(seed), Counter()
    context.set_forkserver_preload(
        ["monai_surg.engines.run", "monai_surg.engines.workflow.recipe", "monai.bundle", "mlflow"]
    )

    def finishes(name: str, lifetime: float | None) -> bool:
        process = context.Process(target=attempt, args=(bundle, folder, name, lifetime))
        process.start()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL), f"{name} did not resume"
        return process.exitcode == 0

    finishes(f"{bundle}-warm", None)  # creates the MLflow store, and starts the fork server
    started = time.monotonic()
    finishes(bundle, None)
    usual, runs = time.monotonic() - started, 0
    expected = torch.load(folder / bundle / "models" / "model.pt", weights_only=True)
    while landed.total() < kills:
        runs += 1
        name = f"{bundle}-{runs}"
        while not finishes(name, rng.uniform(0.2, 0.9) * usual if landed.total() < kills else None):
            landed[stage_reached(folder / name)] += 1
        weights = torch.load(folder / name / "models" / "model.pt", weights_only=True)
        torch.testing.assert_close(weights, expected, rtol=0, atol=0)
    client = MlflowClient(f"sqlite:///{folder}/mlflow.db")
    logged = client.search_runs(["1"], f"attributes.run_name LIKE '{bundle}%'")
    assert [run.info.status for run in logged] == ["FINISHED"] * (runs + 2), "an MLflow run was lost or doubled"
    return landed


def main() -> None:
    from monai_surg.data.synthetic import write_dataset

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--bundles", nargs="+", default=list(SETTINGS), choices=list(SETTINGS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_dataset(Path(scratch, "data"), patients=4, frames=4, unlabelled=2, size=(72, 128))
        for bundle in arguments.bundles:
            landed = survive(bundle, Path(scratch), -(-arguments.kills // len(arguments.bundles)))
            print(f"{bundle}: {landed.total()} kills, all resumed to the same weights: {dict(landed)}")
            sys.stdout.flush()


if __name__ == "__main__":
    main()
