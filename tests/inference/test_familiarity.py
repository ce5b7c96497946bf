import json
from dataclasses import asdict, replace

import numpy as np
import pytest

from monai_surg.inference import ModelSpec, Predictor
from monai_surg.inference.familiarity import Familiarity, Subspace
from monai_surg.media.screening import Mark
from tests.recorders import slide, tissue, trocar

SIZE = (48, 64)


def planar(picture):
    return picture.transpose(2, 0, 1)


def describe(pixels):
    """Stands in for a network: each channel's mean, spread and roughness across and down."""
    levels = pixels / 255
    rough = [10 * np.abs(np.diff(levels, 2, axis)).mean((1, 2)) for axis in (1, 2)]
    return np.concatenate([levels.mean((1, 2)), levels.std((1, 2)), *rough]).astype(np.float32)


def learnt(pictures, describe=describe):
    return Familiarity.learn(describe, pictures, [f"patient{index % 4}" for index in range(len(pictures))])


def stripes():
    """It has the colours of tissue, so only features tell it apart."""
    picture = tissue(0, SIZE)
    picture[::2] //= 3
    return planar(picture)


@pytest.fixture(scope="module")
def familiarity():
    return learnt([planar(tissue(seed, SIZE)) for seed in range(12)])


def test_the_distance_is_what_the_axes_leave_unexplained():
    line = Subspace.fit(np.array([[0, 1, 0, 0], [2, 1, 0, 0], [4, 1, 0, 0]], np.float32), 1)
    assert line.distance(np.array([[9, 1, 0, 0], [2, 4, 4, 0]])) == pytest.approx([0, 5], abs=1e-3)


def test_frames_are_marked(familiarity):
    def mark(pixels):
        return familiarity.judge(pixels, describe(pixels))

    new = [mark(planar(tissue(seed, SIZE))) for seed in range(100, 130)]
    assert set(new) <= {Mark.FAMILIAR, Mark.UNUSUAL} and new.count(Mark.FAMILIAR) > 20
    assert mark(planar(tissue(100, SIZE) // 2 + np.uint8(40))) is Mark.UNUSUAL
    assert mark(stripes()) is mark(planar(slide(SIZE))) is Mark.NOT_SURGERY
    assert mark(planar(trocar(SIZE))) is Mark.TROCAR
    assert mark(stripes() * 0) is Mark.DARK


def test_a_run_on_grey_pictures_does_not_ask_for_the_colours_of_tissue():
    grey = [planar(tissue(seed, SIZE))[[0, 0, 0]] for seed in range(13)]
    assert not learnt(grey[:12]).judge(grey[12], describe(grey[12])).withheld


def test_one_frame_or_a_network_without_features_is_enough_to_learn():
    picture = planar(tissue(0, SIZE))
    assert learnt([picture]).judge(picture, describe(picture)) is Mark.FAMILIAR
    bare = learnt([picture], lambda _: np.empty(0))
    assert bare.judge(picture, np.empty(0)) is None and bare.judge(planar(slide(SIZE)), np.empty(0)).withheld


def test_a_run_of_one_frame_draws_on_other_patients():
    familiarity = learnt([planar(tissue(0, SIZE))])
    others = [planar(tissue(seed, SIZE) // 2 + np.uint8(10 * seed)) for seed in range(1, 8)]
    assert not any(familiarity.judge(other, describe(other)).withheld for other in others)


def test_it_is_stored_with_the_spec_and_refused_when_damaged(familiarity):
    spec = ModelSpec(("liver",), SIZE, {}, familiarity=familiarity)
    stored = json.loads(json.dumps(asdict(spec)))
    assert ModelSpec.from_json(stored) == spec
    stored["familiarity"]["surgery"]["length"] += 1
    with pytest.raises(ValueError):
        ModelSpec.from_json(stored)


def test_nothing_is_predicted_on_a_withheld_frame_unless_asked_for(familiarity):
    def all_liver(pixels):
        ones = np.ones((len(pixels), *SIZE), np.float32)
        return np.stack([0 * ones, ones], 1), np.stack([describe(each) for each in pixels])

    spec = ModelSpec(("liver",), SIZE, familiarity=familiarity)
    withheld = Predictor(all_liver, spec)(stripes())
    assert withheld.mark is Mark.NOT_SURGERY and not withheld.mask().any() and not withheld.probability(1).any()
    forced = Predictor(all_liver, spec, withhold=False)(stripes())
    assert forced.mark is Mark.NOT_SURGERY and forced.mask().all()
    unlearnt = Predictor(all_liver, replace(spec, familiarity=None))(stripes())
    assert unlearnt.mark is None and unlearnt.mask().all()
