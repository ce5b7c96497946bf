import numpy as np
from PIL import Image

from monai_surg.media.field_of_view import Box, Circle, FieldOfView
from monai_surg.media.framing import frame_for_network, resize
from tests.recorders import disc


def test_the_network_sees_nothing_outside_the_circle():
    field = FieldOfView((60, 100), Box(10, 20, 50, 60), Circle(30, 40, 20))
    pixels = frame_for_network(np.full((3, 60, 100), 200, np.uint8), (20, 20), field).pixels
    assert np.array_equal(pixels, np.broadcast_to(200 * disc((20, 20), 10, 10, 10), (3, 20, 20)))


def test_resizing_equals_pillows():
    pixels = np.random.default_rng(0).integers(0, 256, (90, 160, 3), np.uint8)
    expected = np.array(Image.fromarray(pixels).resize((48, 32), Image.Resampling.BILINEAR)).transpose(2, 0, 1)
    np.testing.assert_allclose(resize(pixels.transpose(2, 0, 1), (32, 48)), expected, atol=1)
