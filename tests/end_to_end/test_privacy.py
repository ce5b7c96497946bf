"""A made-up name, planted wherever hospitals put names, reaches nothing that is shared."""

import subprocess
import sys

import av
import pytest
from PIL import Image, PngImagePlugin
from typer.testing import CliRunner

from monai_surg.cli.main import app
from monai_surg.data.synthetic import draw_scene, write_dataset
from monai_surg.engines import bundles_folder

NAME = "Zebulon_Quaxworth"


def planted_data(root):
    data = write_dataset(root / f"{NAME}_data", patients=3, frames=2, size=(72, 128))
    text = PngImagePlugin.PngInfo()
    text.add_text("Patient", NAME)
    for path in list(data.rglob("*.png")):
        renamed = path.parent.with_name(f"{NAME}_{path.parent.name}") / f"{NAME}_{path.name}"
        renamed.parent.mkdir(exist_ok=True)
        Image.open(path).save(renamed, pnginfo=text)
        path.unlink()
    video = root / f"{NAME}_videos" / f"{NAME}.mp4"
    video.parent.mkdir()
    with av.open(video, "w") as container:
        container.metadata["title"] = NAME
        stream = container.add_stream("libx264", 1, width=128, height=72)
        for second in range(4):
            pixels = draw_scene(40, second, (72, 128))[0].transpose(1, 2, 0).copy()
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return data, video


def test_the_planted_name_is_in_nothing_shareable(tmp_path, monkeypatch):
    data, video = planted_data(tmp_path)
    out = tmp_path / f"{NAME}_results"
    out.mkdir()
    monkeypatch.chdir(out)

    def run(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code

    training = ["train", data, "--bundle", "liver_mean_teacher", "--unlabelled", video.parent, "--steps", 3]
    training += ["--set", f"val_patients={NAME}_patient01", "--set", "widths=[4,4]", "--set", "height=32"]
    assert run(*training, "--out", out / "run") == 0
    with pytest.raises(Exception, match="finite"):
        run(*training, "--out", out / "failed", "--set", "learning_rate=1e38")
    assert run("export", out / "run", "--out", out / "export") == 0
    assert run("predict", out / "export", video, "--out", out / "overlay") == 0
    assert run("evaluate", out / "run", data, "--out", tmp_path / "scores") == 0

    shared = [path for path in out.rglob("*") if path.is_file() and "private" not in path.parts]
    shared.append(tmp_path / "scores" / "report.html")
    assert {"mlflow.db", "model.pt", "model.onnx", "overlay.mp4", "metadata.json"} <= {path.name for path in shared}
    assert [path for path in shared if b"quaxworth" in path.read_bytes().lower()] == []
    assert NAME in (out / "run" / "private" / "datalist.json").read_text()


WATCHED = """
import runpy, sys
sys.addaudithook(lambda event, details: event in ("socket.connect", "socket.getaddrinfo") and print("NETWORK", details))
runpy.run_module("monai.bundle", run_name="__main__", alter_sys=True)
"""


def test_stock_monai_with_its_tracking_shares_no_name_and_opens_no_connection(tmp_path):
    data, video = planted_data(tmp_path)
    (out := tmp_path / f"{NAME}_results").mkdir()
    config = bundles_folder() / "surgical_anatomy" / "configs" / "train.yaml"
    settings = {"config_file": config, "dataset_dir": data, "unlabelled_dir": video.parent, "output_dir": out / "run"}
    settings |= {"encoder": "test_vit", "weights": "none", "height": 32, "max_steps": 2, "tracking": "mlflow"}
    settings |= {"val_patients": f"{NAME}_patient01"}
    command = [sys.executable, "-c", WATCHED, "run", "training", *(f"--{k}={v}" for k, v in settings.items())]
    assert "NETWORK" not in subprocess.check_output(command, cwd=out, text=True)
    shared = [path for path in out.rglob("*") if path.is_file() and "private" not in path.parts]
    assert {"mlflow.db", "model.pt"} <= {path.name for path in shared}
    assert [path for path in shared if b"quaxworth" in path.read_bytes().lower()] == []
