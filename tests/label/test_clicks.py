import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_surg.errors import UserError
from monai_surg.label.clicks import Click, Clicker
from monai_surg.label.embeddings import Embeddings, Still
from monai_surg.media.field_of_view import Box, FieldOfView

RED, GREEN = np.s_[20:60, 40:100], np.s_[70:110, 140:200]


@pytest.fixture(scope="module")
def picture():
    """A red and a green patch on yellow, in a picture with a black border of 20 columns at its left."""
    frame = np.full((120, 220, 3), (200, 170, 90), np.uint8)
    frame[RED], frame[GREEN], frame[:, :20] = (150, 30, 40), (60, 160, 90), 0
    return Still(frame.transpose(2, 0, 1), FieldOfView((120, 220), Box(0, 20, 120, 220)))


@pytest.fixture(scope="module")
def clicker(colour_sam):
    return Clicker(Embeddings())


def painted(*patches):
    labels = np.zeros((120, 220), np.uint8)
    for value, patch in patches:
        labels[patch] = value
    return labels


def assert_alike(found, wanted):
    assert np.count_nonzero(found != wanted) < 0.1 * np.count_nonzero(wanted)


def test_a_click_or_a_box_outlines_the_structure(clicker, picture):
    assert_alike(clicker.click(picture, painted(), 3, [Click(70, 40, True)]), painted((3, RED)))
    assert_alike(clicker.box(picture, painted(), 3, [105, 65, 35, 15]), painted((3, RED)))


def test_a_click_adds_what_is_missing_and_leaves_the_rest(clicker, picture):
    by_hand = (1, np.s_[100:110, 25:45])
    after = clicker.click(picture, painted((1, np.s_[20:60, 40:70]), by_hand, (2, GREEN)), 1, [Click(85, 40, True)])
    assert_alike(after, painted((1, RED), by_hand, (2, GREEN)))
    assert (after[by_hand[1]] == 1).all() and (after[GREEN] == 2).all()


def test_a_negative_click_removes_only_the_clicked_part(clicker, picture):
    after = clicker.click(picture, painted((1, RED), (1, GREEN)), 1, [Click(170, 90, False)])
    assert_alike(after, painted((1, RED)))
    assert (after[RED] == 1).all()


def test_only_the_class_under_the_click_gives_way(clicker, picture):
    before = painted((2, RED), (3, np.s_[20:60, 40:50]), (255, np.s_[20:60, 90:100]))
    after = clicker.click(picture, before, 1, [Click(70, 40, True)])
    assert (after[24:56, 50:90] == 1).all() and np.array_equal(after >= 3, before >= 3)


def test_a_doubtful_guess_of_the_model_gives_way_and_what_was_drawn_over_it_does_not(clicker, picture):
    guessed, drawn = np.s_[20:60, 40:55], np.s_[20:60, 90:100]
    predicted, before = painted((2, guessed), (2, drawn)), painted((2, guessed), (3, drawn))
    for odds, value in ((-1, 1), (-7, 2)):
        after = clicker.click(picture, before, 1, [Click(70, 40, True)], np.full((6, 10), odds, np.float32), predicted)
        assert after[40, 48] == value and (after[drawn] == 3).all()


@given(st.lists(st.tuples(st.integers(20, 219), st.integers(0, 119), st.booleans()), min_size=1, max_size=3))
def test_every_click_is_obeyed_inside_the_picture(clicker, picture, points):
    labels, clicks = painted((1, RED)), []
    for point in points:
        clicks.append(click := Click(*point))
        labels = clicker.click(picture, labels, 1, clicks, np.ones((6, 10), np.float32))
        assert labels[click.y, click.x] == click.positive and not labels[:, :20].any()


def test_a_prompt_outside_the_picture_is_explained(clicker, picture):
    for clicks in ([Click(5, 5, True)], [Click(70, 40, True), Click(900, -3, True)], []):
        with pytest.raises(UserError, match="outside the camera's picture"):
            clicker.click(picture, painted(), 1, clicks)
    with pytest.raises(UserError, match="holds none"):
        clicker.box(picture, painted(), 1, [0, 0, 15, 50])


def test_a_rough_proposal_snaps_to_the_edges(clicker, picture):
    rough = painted((1, np.s_[26:66, 46:106]))
    logits = np.where(rough[:, 20:], 2, -2).astype(np.float32)
    assert_alike(clicker.snap(picture, rough, {1: logits, 2: np.full_like(logits, -7)}), painted((1, RED)))


def test_embeddings_are_kept_on_disk(colour_sam, picture):
    other = Still(picture.frame[:, ::-1], picture.field)
    first, second = Embeddings(), Embeddings()
    assert np.array_equal(first.get(other)[0], second.get(other)[0])
    assert (first.sam().encoded, second.sam().encoded) == (1, 0)
