import cv2
import numpy as np
import pytest

from monai_surg.errors import UserError
from monai_surg.inference import ModelSpec, Prediction, Style, draw_overlay
from monai_surg.inference.overlay import Overlay, at_drawing_size
from monai_surg.inference.settings import OverlaySettings
from monai_surg.media.drawing import PALETTE
from monai_surg.media.field_of_view import Box, Circle, FieldOfView
from monai_surg.media.picture import BT709, Picture
from monai_surg.media.screening import Mark

SPEC = ModelSpec(("liver", "cystic_duct"), (20, 30))
GREY = np.full((3, 200, 400), 100, np.uint8)


def halves(scale=1, **arguments):
    """Liver on the left of a circle and duct on the right, in a frame of 400x200 times `scale`."""
    scores = np.zeros((3, 20, 30), np.float32)
    scores[1, :, :15] = scores[2, :, 15:] = 1
    box, circle = scale * np.array([0, 80, 200, 320]), scale * np.array([100, 200, 120])
    field = FieldOfView((200 * scale, 400 * scale), Box(*box.tolist()), Circle(*circle.tolist()))
    return Prediction(scores, field, SPEC, **arguments)


@pytest.mark.parametrize("style", Style)
def test_the_surround_is_black_and_never_drawn_on(style):
    outside = cv2.erode((~halves().field.mask()).view(np.uint8), np.ones((5, 5))) > 0
    assert not draw_overlay(GREY, halves(), style, legend=False)[:, :, :400][:, outside].any()
    assert (draw_overlay(GREY, halves(), style, legend=False, keep_surround=True)[:, :, -400:][:, outside] == 100).all()


def test_classes_colours_and_opacity_are_chosen():
    drawn = draw_overlay(GREY, halves(), "fill", classes=["Cystic Duct"], opacity=0.5)
    assert drawn[:, 100, 140].tolist() == [100] * 3
    assert drawn[:, 100, 260] == pytest.approx(50 + PALETTE[2] / 2, abs=1)  # a class keeps its colour
    drawn = draw_overlay(GREY, halves(), "heatmap", colours={"liver": "lime", "cystic_duct": "ff0080"}, opacity=1)
    assert drawn[:, 100, [140, 260]].T.tolist() == [[0, 255, 0], [255, 0, 128]]


@pytest.mark.parametrize(
    ("look", "message"),
    [
        ({"classes": ["livre"]}, "Did you mean 'liver'"),
        ({"colours": {"liver": "blurple"}}, "not a colour"),
        ({"opacity": 50}, "from 0 to 1"),
    ],
)
def test_a_look_that_cannot_be_drawn_is_refused(look, message):
    with pytest.raises(UserError, match=message):
        draw_overlay(GREY, halves(), **look)


@pytest.mark.parametrize("style", [Style.FILL, Style.SIDE_BY_SIDE])
def test_a_withheld_frame_shows_only_its_reason(style):
    face, trocar = (
        draw_overlay(GREY, halves(mark=mark, withheld=True), style) for mark in (Mark.NOT_SURGERY, Mark.TROCAR)
    )
    assert not face[:, 20:].any() and face[:, :20].max() > 200 and not np.array_equal(face, trocar)


def test_an_unusual_frame_is_drawn_on_and_says_so():
    familiar, unusual = (draw_overlay(GREY, halves(mark=mark)) for mark in (Mark.FAMILIAR, Mark.UNUSUAL))
    assert np.array_equal(familiar[:, 20:], unusual[:, 20:]) and not np.array_equal(familiar[:, :20], unusual[:, :20])


@pytest.mark.parametrize("scale", [1, 5])
@pytest.mark.parametrize("style", Style)
def test_drawing_on_decoded_planes_looks_as_drawing_on_rgb(style, scale):
    prediction, overlay = halves(scale), Overlay(SPEC, OverlaySettings(style=style))
    height, width = prediction.shape
    chroma = np.full((height // 2, width // 2), 128, np.uint8)
    planes = Picture([np.full((height, width), 102, np.uint8), chroma, chroma], BT709)  # grey 100
    small = at_drawing_size(prediction)
    assert small.shape == ((500, 1000) if scale == 5 else (200, 400))
    found, expected = overlay(planes, prediction, small.labels).rgb(), overlay(Picture(planes.rgb()), prediction).rgb()
    changed = np.abs(expected.astype(int) - np.tile(prediction.field.blank(planes.rgb()), len(expected[0, 0]) // width))
    assert np.abs(found.astype(int) - expected).sum() < (0.6 if style == "outline" else 0.1) * changed.sum()
    assert (chroma == 128).all()  # the decoder still needs its frame
