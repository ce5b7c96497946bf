import logging
from dataclasses import replace

import numpy as np

from monai_surg.data import read_catalogue
from monai_surg.data.synthetic import draw_scene
from monai_surg.engines import train
from monai_surg.inference import evaluate, load_predictor
from monai_surg.media.images import write_image
from monai_surg.media.screening import Mark
from tests.engines.tiny import tiny
from tests.recorders import slide, through_scope, trocar

SHAPE = (72, 128)
NOT_FIT = {
    Mark.NOT_SURGERY: slide(SHAPE).transpose(2, 0, 1),
    Mark.TROCAR: through_scope(trocar(SHAPE), 36, 64, 45).transpose(2, 0, 1),
    Mark.DARK: np.zeros((3, *SHAPE), np.uint8),
}


def test_a_run_marks_its_frames(trained_run):
    predictor = load_predictor(trained_run.folder, runtime="torch")
    surgery = predictor(draw_scene(40, 1.0, SHAPE)[0])
    assert surgery.mark in (Mark.FAMILIAR, Mark.UNUSUAL) and surgery.mask().any()
    for mark, frame in NOT_FIT.items():
        assert predictor(frame).mark is mark and not predictor(frame).mask().any()


def test_a_withheld_frame_is_scored_as_a_miss(trained_run, dataset, tmp_path):
    predictor, record = load_predictor(trained_run.folder, runtime="torch"), read_catalogue(dataset).records[0]
    write_image(tmp_path / "slide.png", NOT_FIT[Mark.NOT_SURGERY])
    scores = evaluate(predictor, [record, replace(record, name="slide", image=tmp_path / "slide.png")])
    assert [dice > 0 for dice in scores.frames["dice"].dropna()] == [True, False]


def test_frames_that_are_not_surgery_are_never_drawn_from_the_pool(dataset, tmp_path, caplog):
    for index, frame in enumerate([*NOT_FIT.values(), *(draw_scene(30, time, SHAPE)[0] for time in range(3))]):
        write_image(tmp_path / "raw" / "theatre" / f"{index}.png", frame)
    with caplog.at_level(logging.INFO, "monai_surg"):
        run = train(
            **tiny("liver_mean_teacher", dataset, tmp_path / "run", unlabelled_dir=tmp_path / "raw", max_steps=16)
        )
    assert "Left out 3 of 14 unlabelled frames that are dark" in caplog.text
    assert run.training["unlabelled_frames_used"] == 11
