import csv
import json
import time
from collections import Counter
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

from monai_surg.cli.main import app
from monai_surg.data.catalogue import Record
from monai_surg.label.frame_scores import FrameScores, Scored, uncertainty
from monai_surg.label.next_frame import FrameOrder, NextFrame
from monai_surg.label.strategy import Strategy
from monai_surg.media.images import read_image


def frames(patient, levels, doubts=None, split=None):
    """Frames of one even colour each, named after it."""
    return [
        Scored(Record(f"{patient}{level}", patient, Path(), split=split), np.full(288, level, np.uint8), doubt)
        for level, doubt in zip(levels, doubts or [0] * len(levels), strict=True)
    ]


def first(count, strategy, scored, taken=(), seed=None):
    return [frame.record.name for frame in islice(FrameOrder(scored, taken, seed).take(strategy), count)]


def test_uncertainty_is_normalised_entropy():
    assert uncertainty(np.array([[[0.5, 1.0]], [[0.5, 0.0]]])) == pytest.approx(0.5)
    assert uncertainty(np.full((3, 2, 2), 1 / 3)) == pytest.approx(1)


def test_diversity_takes_the_middle_of_each_scene_before_an_outlier():
    scored = frames("a", [48, 49, 50, 51, 52, 149, 150, 151, 250])
    assert first(3, Strategy.DIVERSITY, scored) == ["a50", "a150", "a250"]
    assert first(1, Strategy.DIVERSITY, scored, taken=["a49"]) == ["a150"]


def test_uncertainty_steers_training_patients_but_not_validation_ones():
    levels, doubts = [48, 49, 50, 51, 52, 149, 150, 151, 250], [0.1] * 5 + [0.5] * 3 + [0.6]
    assert first(1, Strategy.UNCERTAINTY, frames("a", levels, doubts)) == ["a250"]
    assert first(1, Strategy.MIXED, frames("a", levels, doubts)) == ["a150"]
    for strategy in (Strategy.UNCERTAINTY, Strategy.MIXED):
        assert first(1, strategy, frames("a", levels, doubts, "val")) == ["a50"]


@pytest.mark.parametrize("strategy", list(Strategy))
def test_each_frame_comes_once_and_patients_with_fewest_come_first(strategy):
    scored = frames("a", range(0, 200, 10), [0.9] * 20) + frames("b", [1, 2, 3], [0.1] * 3)
    order = first(99, strategy, scored, taken=["a0", "a10", "unknown"])
    assert sorted(order) == sorted({frame.record.name for frame in scored} - {"a0", "a10"})
    assert strategy == Strategy.RANDOM or [name[0] for name in order[:2]] == ["b", "b"]


def test_random_is_uniform_over_frames_and_not_patients():
    scored = frames("a", [1, 2, 3]) + frames("b", [4])
    counts = Counter(first(1, Strategy.RANDOM, scored, seed=seed)[0] for seed in range(800))
    assert all(160 < counts[frame.record.name] < 240 for frame in scored)  # 200 each, with a deviation of 12


def test_scores_are_remembered_until_the_frame_or_the_model_changes(tmp_path, make_studies):
    studies, _ = make_studies(tmp_path, patients=1, frames=4)
    records = studies.records()
    records[1].image.write_bytes(b"junk")
    scores = FrameScores(tmp_path, lambda *_: SimpleNamespace(scores=np.full((2, 2, 2), 0.5)), "one")
    list(scores.compute(records))
    assert [(frame.record, frame.uncertainty) for frame in scores.keep(records)] == [(records[i], 1) for i in (0, 2, 3)]
    records[3].image.write_bytes(records[0].image.read_bytes())
    assert FrameScores(tmp_path, model="one").missing(records) == [records[1], records[3]]
    assert FrameScores(tmp_path, model="two").missing(records) == records


def test_the_queue_follows_the_folder(tmp_path, make_studies):
    studies, truth = make_studies(tmp_path, patients=2, frames=2)
    queue = NextFrame(studies)
    queue.use(None, "")
    offered = [queue.take(Strategy.MIXED) for _ in truth]
    assert sorted(offered) == sorted(truth)
    for name in offered[1:]:
        studies.save_label(name, truth[name])
    assert [queue.take(Strategy.MIXED) for _ in range(2)] == offered[:1] * 2  # passed over, so offered again
    studies.save_label(offered[0], truth[offered[0]])
    assert queue.take(Strategy.MIXED) is None
    studies.add_frame("new__1", read_image(studies.frame(offered[0])))
    studies.add_frame("black__1", np.zeros((3, 72, 128), np.uint8))
    assert queue.take(Strategy.MIXED) == "new__1"
    studies.remove_label(offered[2])
    assert queue.take(Strategy.MIXED) == offered[2]
    queue.close()


def test_the_command_gives_the_servers_order(tmp_path, make_studies):
    studies, truth = make_studies(tmp_path, patients=5, frames=8)
    studies.save_label("Quenby0__000000", truth["Quenby0__000000"])
    queue = NextFrame(studies)
    queue.use(None, "")
    while queue.ranked < len(truth):
        time.sleep(0.01)
    result = CliRunner().invoke(app, ["label-next", str(tmp_path), "--count", "7"])
    assert result.stdout.split() == [queue.take(Strategy.MIXED) for _ in range(7)]
    queue.close()


def test_the_command_ranks_any_layout_with_a_run(tmp_path, dataset, trained_run):
    options = ["--run", str(trained_run.folder), "--count", "5", "--strategy", "uncertainty", "--out", str(tmp_path)]
    rows = json.loads(CliRunner().invoke(app, ["label-next", str(dataset), *options, "--json"]).stdout)
    assert len({row["patient"] for row in rows}) == 5
    assert [row["uncertainty"] for row in rows] == sorted((row["uncertainty"] for row in rows), reverse=True)
    assert rows[-1]["uncertainty"] > 0
    for row, line in zip(rows, csv.DictReader((tmp_path / "next.csv").read_text().splitlines()), strict=True):
        assert line["name"] == row["name"] and not (dataset / "masks" / f"{row['name']}.png").exists()
        assert np.array_equal(read_image(tmp_path / f"{row['name']}.png"), read_image(Path(row["file"])))
