import json
import os
import subprocess
import sys

import av
import pytest
from typer.testing import CliRunner

from monai_surg.cli.main import app, main
from monai_surg.cli.training_options import bundle_settings
from monai_surg.data import FrameCache
from monai_surg.engines import train
from tests.engines.tiny import tiny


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


def test_bundles_are_copied(tmp_path):
    run("bundles", "--out", tmp_path / "mine")
    assert (tmp_path / "mine" / "surgical_anatomy" / "configs" / "train.yaml").is_file()


def test_clearing_or_trimming_a_cache_inside_a_clone_deletes_only_what_was_cached(dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("MONAI_SURG_CACHE", str(tmp_path))
    clone, digest = tmp_path / "monai-surg", "0123456789abcdef" * 2
    names = ["README.md", "frames/ward/p1/1.png", "models/liver.onnx", "checks/a.png", f"runs/v1/01/{digest}"]
    for name in names:
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        (clone / name).write_text("mine")
        os.utime(clone / name, (0, 0))
    trained = train(**tiny("liver_mean_teacher", dataset, tmp_path / "run", max_steps=1, precision="auto"))
    run("check", dataset)
    run("predict", trained.folder, dataset / "images" / "patient00", "--out", tmp_path / "masks")
    assert any(clone.glob("frames/v*/*/*"))
    FrameCache(gigabytes=1e-9).trim()
    run("cache", "--clear")
    assert {path for path in clone.rglob("*") if path.is_file()} == {clone / name for name in names}
