import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from monai_surg.data import select_data
from monai_surg.data.synthetic import write_dataset
from monai_surg.inference import evaluate, load_predictor, open_run
from tests.end_to_end.two_processes import train_with_frozen_batch_norm
from tests.engines.tiny import TINY, tiny, weights


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The runs of two processes, on data whose three validation frames do not divide evenly."""
    folder = tmp_path_factory.mktemp("torchrun")
    data = write_dataset(folder / "data", patients=4, frames=3, unlabelled=1, size=(72, 128))
    runs = [tiny("liver_mean_teacher", data, folder / "frozen"), *(tiny(name, data, folder / name) for name in TINY)]
    student = {"overlays": ["distil"], "teacher_run": folder / "surgical_anatomy", "depth": 3}
    runs.append(tiny("surgical_anatomy", data, folder / "student", **student))
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--standalone"]
    script = ["--local-addr", "127.0.0.1", Path(__file__).with_name("two_processes.py"), json.dumps(runs, default=str)]
    subprocess.run(
        [*launch, *script], cwd=folder, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, check=True, timeout=400
    )
    return folder


def test_two_processes_agree_with_one_on_the_same_global_batch(folder):
    train_with_frozen_batch_norm(tiny("liver_mean_teacher", folder / "data", folder / "alone"))
    torch.testing.assert_close(weights(folder / "frozen"), weights(folder / "alone"), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", [*TINY, "student"])
def test_every_process_ends_with_the_same_networks_and_the_scores_are_exact(folder, name):
    first, second = (torch.load(folder / f"{name}.rank{rank}") for rank in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    scores = evaluate(load_predictor(folder / name, runtime="torch"), select_data(folder / "data").validation)
    assert open_run(folder / name).training["scores"] == pytest.approx(scores.flat(), abs=1e-3)
