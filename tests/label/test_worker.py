import numpy as np
import pytest
from PIL import Image

from monai_surg.data.catalogue import Annotation, Record
from monai_surg.inference.evaluation.scorer import Scorer
from monai_surg.label.worker import comparable_dice


def test_models_with_different_classes_are_scored_on_those_that_the_labels_show(tmp_path):
    Image.fromarray(np.array([[1, 1, 2, 2, 0]], np.uint8)).save(tmp_path / "mask.png")
    mask = Annotation(tmp_path / "mask.png", dict(enumerate(["background", "a", "b", "c"])), ("a", "b", "c"))
    record = Record("frame", "patient", tmp_path / "frame.png", mask=mask)

    def scores(classes, row):
        scorer = Scorer({name: (name,) for name in classes}, [record])
        return scorer.collect([scorer.score(record, np.array([row], np.uint8))])

    perfect_on_one, fair_on_both = scores("a", [1, 1, 0, 0, 0]), scores("abc", [1, 0, 2, 0, 3])
    assert comparable_dice([perfect_on_one, fair_on_both]) == pytest.approx([1 / 2, 2 / 3])


def test_the_union_of_duct_and_artery_is_not_a_third_class(tmp_path):
    names = ("cystic_duct", "cystic_artery")
    Image.fromarray(np.array([[1, 2, 0]], np.uint8)).save(tmp_path / "mask.png")
    mask = Annotation(tmp_path / "mask.png", dict(enumerate(["background", *names])), names)
    record = Record("frame", "patient", tmp_path / "frame.png", mask=mask)
    scorer = Scorer({name: (name,) for name in names}, [record])
    swapped = scorer.collect([scorer.score(record, np.array([[2, 1, 0]], np.uint8))])
    assert comparable_dice([swapped]) == [0]
