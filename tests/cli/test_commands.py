import json
import subprocess
import sys

import av
import pytest
from typer.testing import CliRunner

from monai_surg.cli.main import app, main
from monai_surg.cli.training_options import bundle_settings
from monai_surg.files import cache_folder


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_help_does_not_import_torch():
    code = (
        "import sys; from monai_surg.cli.main import app; app(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "monai_surg.cli.train" in modules
    assert "torch" not in modules


def test_a_mistake_is_one_line_and_a_failure(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(sys, "argv", ["monai-surg", "train", str(tmp_path / "absent"), "--out", str(tmp_path / "run")])
    with pytest.raises(SystemExit, match="1"):
        main()
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"Error: {tmp_path / 'absent'} does not exist")


def test_overrides_are_yaml_but_names_and_paths_stay_text():
    settings = bundle_settings(["widths=[4, 8]", "resume=false", "val_patients=007", "init=1.50"], seed=0, classes=None)
    assert settings == {"seed": 0, "widths": [4, 8], "resume": False, "val_patients": "007", "init": "1.50"}


def test_the_demo_ends_with_an_overlay_video(tmp_path):
    run("demo", "--out", tmp_path, "--steps", 4)
    with av.open(tmp_path / "overlays" / "overlay.mp4") as video:
        assert sum(1 for _ in video.decode()) == 125
    assert json.loads((tmp_path / "overlays" / "classes.json").read_text())["liver"] == 1


def test_the_demo_on_a_users_data_draws_on_held_out_frames(dataset, tmp_path):
    run("demo", dataset, "--out", tmp_path, "--steps", 4)
    assert len(list((tmp_path / "overlays" / "masks").iterdir())) == 4


def test_bundles_are_copied_and_the_cache_is_cleared_alone(tmp_path, monkeypatch):
    run("bundles", "--out", tmp_path / "mine")
    assert (tmp_path / "mine" / "surgical_anatomy" / "configs" / "train.yaml").is_file()
    monkeypatch.setenv("MONAI_SURG_CACHE", str(tmp_path))
    (cache_folder() / "entry").write_bytes(b"x")
    run("cache", "--clear")
    assert not list(cache_folder().iterdir())
    assert (tmp_path / "mine").is_dir()
