import json

import numpy as np
import typer
from PIL import Image
from typer.testing import CliRunner

from monai_surg.cli.check import check
from monai_surg.media.drawing import PALETTE
from tests import exports
from tests.exports import KEYS, save, text, truth


def run(*arguments):
    app = typer.Typer()
    app.command()(check)
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_the_figures_and_the_sheet(tmp_path):
    root = exports.plain(tmp_path / "data")
    result = run(root, "--json", "--sheet", tmp_path / "sheet.png", "--data", "rename=liver:[bold]liver")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["patients"], report["masks"], report["sizes"]) == (0, 3, 6, {"52x36": 6})
    assert report["classes"]["gallbladder"]["pixels"] == 6 * (16 + 15 + 14 + 13 + 12 + 11)
    assert report["classes"]["gallbladder"]["frames"] == {"train": 4, "val": 2, "test": 0}
    below_the_legend = np.asarray(Image.open(tmp_path / "sheet.png"))[40:]
    assert all((below_the_legend == PALETTE[value]).all(axis=-1).any() for value in (1, 2))
    assert "[bold]liver" in run(root, "--data", "rename=liver:[bold]liver").stdout


def test_every_problem_at_once(tmp_path):
    root = exports.plain(tmp_path / "data")
    text(root / "split.json", {"train": ["video01", "video02"], "val": ["video03"]})
    save(root / "masks/video01/orphan.png", truth(KEYS[0]))
    save(root / "masks/video01/f0.png", truth(KEYS[0]) * 9)
    save(root / "masks/video01/f1.png", truth(KEYS[0]).T)
    text(root / "images/video02/f0.png", "junk")
    text(root / "masks/video02/f1.png", "")
    save(tmp_path / "raw" / "copy.bmp", exports.frame(KEYS[5]))
    result = run(root, "--unlabelled", tmp_path / "raw")
    assert result.exit_code == 1
    for part in ("orphan.png has no image", "no class: 9, 18", "36x52", "f0.png cannot", "f1.png cannot", "copy.bmp"):
        assert part in result.stdout
    assert "6 problem(s)" in result.stdout


def test_a_file_is_never_overwritten_by_the_sheet(tmp_path):
    frame = exports.plain(tmp_path) / "images/video01/f0.png"
    before = frame.read_bytes()
    assert run(tmp_path, "--sheet", frame).exit_code == 1
    assert frame.read_bytes() == before
