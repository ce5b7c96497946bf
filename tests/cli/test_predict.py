import json
import sys

import pytest

from monai_surg.cli.main import main
from tests.toy_models import random_run
from tests.videos import decode, encode, numbered


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["monai-surg", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


def test_an_export_overlays_part_of_a_video(tmp_path, command):
    code, printed, _ = command("export", random_run(tmp_path / "run"), "--out", tmp_path / "export", "--json")
    assert code == 0 and json.loads(printed)["model.onnx"]["mask_agreement"] > 0.999
    video = encode(tmp_path / "v.mp4", map(numbered, range(50)))
    (tmp_path / "times.csv").write_text("start,end\n0,1.2\n")
    options = ["--start", "0:01", "--stride", 5, "--intervals", tmp_path / "times.csv", "--style", "side-by-side"]
    code, printed, _ = command("predict", tmp_path / "export", video, "--out", tmp_path / "out", "--json", *options)
    assert code == 0 and json.loads(printed)["video_frames"] == 5
    assert [frame.shape for frame in decode(tmp_path / "out/overlay.mp4")[1]] == [(48, 160, 3)] * 5
    assert [line.split(",")[2] for line in (tmp_path / "out/frames.csv").read_text().split()[1:]] == list("10000")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("absent.mp4", [], "does not exist"),
        ("junk.mp4", [], "cannot be read as a video"),
        ("junk.mp4", ["--start", "5", "--end", "2"], "is empty"),
        ("junk.mp4", ["--end", "noon"], "not a time"),
        ("junk.mp4", ["--stride", "0"], "takes no frames"),
    ],
)
def test_a_mistake_gives_one_line_and_leaves_the_folder_free(tmp_path, command, name, options, message):
    (tmp_path / "junk.mp4").write_text("junk")
    code, _, said = command("predict", random_run(tmp_path / "run"), tmp_path / name, "--out", tmp_path / "o", *options)
    assert code == 1 and message in said and said.count("Error") == 1 and "Traceback" not in said
    assert not list(tmp_path.glob("o/*"))
