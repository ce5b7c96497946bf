import numpy as np
import pytest

from monai_surg.media.screening import Mark, screen_frame
from monai_surg.media.video import frame_times, read_video_frames
from tests.recorders import on_canvas, slide, through_scope, tissue, trocar

PICTURES = {
    "tissue": (tissue(0), None),
    "dim tissue": (tissue(0) // 4, None),
    "smoke": (tissue(0) // 3 + np.uint8(120), None),
    "black": (tissue(0) * 0, Mark.DARK),
    "noisy black": (np.random.default_rng(0).integers(10, 24, (240, 300, 3), np.uint8), Mark.DARK),
    "all but unlit": (tissue(0) // 16, Mark.DARK),
    "trocar": (through_scope(trocar(), 120, 150, 150), Mark.TROCAR),
    "white slide": (slide(), Mark.NOT_SURGERY),
    "blue slide": (slide(paper=(20, 40, 140), ink=(255, 255, 255)), Mark.NOT_SURGERY),
}


@pytest.mark.parametrize("name", PICTURES)
def test_a_picture_is_judged_alike_bare_and_beside_a_panel_of_text(name):
    picture, expected = PICTURES[name]
    assert screen_frame(picture.transpose(2, 0, 1)) is expected
    beside_text = screen_frame(on_canvas(picture, "settings"))
    assert beside_text is expected or (expected and beside_text.withheld)


def test_real_trocars_are_told_from_smoke_and_specimen_bags(real_data):
    path = real_data / "unlabelled" / "VID73.mp4"
    indices = range(90, len(frame_times(path)))
    marks = dict(zip(indices, map(screen_frame, read_video_frames(path, indices)), strict=True))
    inside = [*range(142, 148), 161, 173, 174, 175]
    assert {index: mark for index, mark in marks.items() if mark} == dict.fromkeys(inside, Mark.TROCAR)
