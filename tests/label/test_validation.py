import numpy as np
import pytest
from PIL import Image

from monai_surg.data.catalogue import Annotation, Record
from monai_surg.inference.evaluation.scorer import Scorer
from monai_surg.label.validation import compare

RIGHT, WRONG, HALF = [1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0]


@pytest.fixture
def scores(tmp_path):
    def scores(truth, names, classes, *rows):
        Image.fromarray(np.array([truth], np.uint8)).save(tmp_path / "mask.png")
        mask = Annotation(tmp_path / "mask.png", dict(enumerate(["background", *names])), tuple(names))
        records = [Record(f"frame{i}", "patient", tmp_path / "frame.png", mask=mask) for i in range(len(rows))]
        scorer = Scorer({name: (name,) for name in classes}, records)
        return scorer.collect(
            [scorer.score(r, np.array([row], np.uint8)) for r, row in zip(records, rows, strict=True)]
        )

    return scores


def test_models_with_different_classes_are_scored_on_those_that_the_labels_show(scores):
    fair_on_both = scores([1, 1, 2, 2, 0], "abc", "abc", [1, 0, 2, 0, 3])
    perfect_on_one = scores([1, 1, 2, 2, 0], "abc", "a", [1, 1, 0, 0, 0])
    validation = compare([fair_on_both, perfect_on_one])
    assert (validation.dice, validation.previous_dice) == pytest.approx((2 / 3, 1 / 2))
    assert validation.describe() == (
        "It has Dice 0.67 on 1 labelled frame of 1 validation patient (the model before it: 0.50). "
        "That leaves out c, which no validation label shows. That is too few to trust the figure."
    )


def test_the_union_of_duct_and_artery_is_not_a_third_class(scores):
    names = ("cystic_duct", "cystic_artery")
    assert compare([scores([1, 2, 0], names, names, [2, 1, 0])]).dice == 0


@pytest.mark.parametrize(
    ("rows", "served"),
    [([WRONG], True), ([WRONG, RIGHT, RIGHT], True), ([HALF, HALF, RIGHT], False), ([RIGHT, RIGHT], True)],
)
def test_one_frame_does_not_choose_the_model(scores, rows, served):
    assert compare([scores(RIGHT, "a", "a", *rows), scores(RIGHT, "a", "a", *[RIGHT] * len(rows))]).served == served


def test_labels_that_show_nothing_give_no_score(scores):
    validation = compare([scores([0] * 4, "a", "a", RIGHT), scores([0] * 4, "a", "a", WRONG)])
    assert validation.served and "no score yet" in validation.describe()
