import json
import os
import subprocess
import sys

from mlflow import MlflowClient

from monai_surg.engines import train
from tests.engines.tiny import assert_same_weights, tiny

PROGRAM = """
import json
from monai_surg.engines import train
print("ready", flush=True)
train(**json.loads(input()))
"""


def test_two_runs_that_start_together_share_a_new_cache_and_a_new_store(dataset, tmp_path):
    store = f"sqlite:///{tmp_path}/mlflow.db"
    folders = {"MONAI_SURG_CACHE": str(tmp_path / "cache"), "MONAI_SURG_HOME": str(tmp_path / "state")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": os.environ | folders}
    processes = {name: subprocess.Popen([sys.executable, "-c", PROGRAM], **pipes) for name in ("a", "b")}
    assert [process.stdout.readline() for process in processes.values()] == ["ready\n"] * 2
    for name, process in processes.items():
        settings = tiny("liver_mean_teacher", str(dataset), str(tmp_path / name), tracking_uri=store, run_name=name)
        print(json.dumps(settings), file=process.stdin, flush=True)
    for process in processes.values():
        process.communicate(timeout=300)
        assert process.returncode == 0

    train(**tiny("liver_mean_teacher", dataset, tmp_path / "alone"))
    client = MlflowClient(store)
    experiment = client.get_experiment_by_name("monai-surg").experiment_id
    runs = {run.info.run_name: run for run in client.search_runs([experiment])}
    assert runs.keys() == {"a", "b"}
    for name, run in runs.items():
        assert (run.info.status, run.data.metrics["steps"]) == ("FINISHED", 6)
        assert_same_weights(tmp_path / name, tmp_path / "alone")
