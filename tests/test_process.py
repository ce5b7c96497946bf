import json
import subprocess
import sys
import time

from tests.engines.tiny import tiny

NOTEBOOK = """
import json, logging, os, signal, sys
import monai, torch

def process():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    logs = logging.root.manager.disable, list(logging.root.handlers), list(logging.getLogger("monai_surg").handlers)
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" in name}
    return environment, list(sys.path), sys.excepthook, logs, handlers, os.getcwd(), torch.get_rng_state().tolist()

logging.disable(logging.DEBUG)
before = process()
from monai_surg import process as ours
from monai_surg.engines import train
ours.ctypes = None
train(**json.loads(sys.argv[1]))
assert process() == before
"""


def test_training_from_a_notebook_leaves_its_process_as_it_was(dataset, tmp_path, monkeypatch):
    for name in ("MLFLOW_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.delenv(name, raising=False)
    settings = json.dumps(tiny("liver_mean_teacher", dataset, tmp_path, max_steps=1), default=str)
    done = subprocess.run([sys.executable, "-c", NOTEBOOK, settings], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert "Wrote" not in done.stderr


def test_a_budget_starts_with_python_and_not_with_the_script_that_ended_in_exec():
    code = "from monai_surg.process import command_started; print(command_started())"
    before = time.time()
    done = subprocess.run(
        ["sh", "-c", 'sleep 1; exec "$0" -c "$1"', sys.executable, code], capture_output=True, check=True
    )
    assert before + 1 <= float(done.stdout) <= time.time()


def test_a_command_skips_monais_text_models_and_can_still_load_sam():
    code = """
import sys
from monai_surg import process
process.start_command()
process.import_monai()
assert "monai.engines" in sys.modules and "transformers" not in sys.modules
from transformers import Sam2Config
sys.exit("the last word")
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stderr == "the last word\n"
