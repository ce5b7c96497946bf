import os
import signal
import subprocess
import sys
import time

import torch


def test_sigterm_to_the_process_group_saves_the_run_and_marks_it_killed(dataset, tmp_path):
    small = ["--bundle=liver_mean_teacher", "--set=widths=[4,8]", "--set=height=32", "--set=precision=float32"]
    command = [sys.executable, "-c", "from monai_surg.cli.main import main; main()", "train", dataset, *small]
    journal = tmp_path / "private" / "tracking.jsonl"
    with subprocess.Popen([*command, "--steps=1000000", f"--out={tmp_path}"], start_new_session=True) as process:
        while process.poll() is None and not (journal.exists() and "train/loss" in journal.read_text()):
            time.sleep(0.1)
        os.killpg(process.pid, signal.SIGTERM)
    assert process.returncode == 130
    assert torch.load(tmp_path / "private" / "state.pt")["stages"][0]["iteration"] > 0
    assert '"KILLED"' in journal.read_text().splitlines()[-1]
