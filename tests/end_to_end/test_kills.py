import subprocess
import sys
from pathlib import Path


def test_a_killed_run_resumes_to_the_same_weights_in_the_same_mlflow_run():
    script = Path(__file__).parents[2] / "scripts" / "kills.py"
    command = [sys.executable, script, "--kills", "3", "--bundles", "liver_mean_teacher"]
    result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=400)
    assert result.returncode == 0, result.stderr
    assert "3 kills, all resumed" in result.stdout
