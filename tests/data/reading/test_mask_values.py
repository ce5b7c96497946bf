import re

import cv2
import numpy as np
import pytest
from PIL import Image

from monai_surg.data import read_catalogue
from monai_surg.data.checks.findings import examine
from monai_surg.errors import UserError
from tests import exports
from tests.exports import KEYS, labels_of, picture, save, text, truth
from tests.tool_exports import video

DISC = cv2.circle(np.zeros((72, 104), np.uint8), (40, 30), 22, 1, -1)


def jpeg_mask(root, pixels, quality):
    save(root / "images/case1/a.jpg", picture(0, DISC.shape))
    save(root / "masks/case1/a.jpg", Image.fromarray(pixels).convert("RGB"), quality=quality)
    return read_catalogue(root, classes="polyp")


@pytest.mark.parametrize("quality", [50, 75, 95])
def test_a_two_valued_jpeg_mask_is_thresholded(tmp_path, quality):
    np.testing.assert_array_equal(labels_of(jpeg_mask(tmp_path, DISC * 255, quality), "polyp")[0], DISC)


@pytest.mark.parametrize("values", [(0, 255, 128), (0, 255, 60), (0, 1, 2), (0, 100, 100)])
def test_a_jpeg_mask_of_other_values_is_refused(tmp_path, values):
    labels = DISC.copy()
    labels[60:69, 80:89] = 2
    with pytest.raises(UserError, match=r"a\.jpg is a JPEG with values other than black and white"):
        labels_of(jpeg_mask(tmp_path, np.array(values, np.uint8)[labels], 90), "polyp")


def write_palettes(root, colours, orders):
    exports.plain(root)
    for key in KEYS:
        order = orders[key[1]]
        image = Image.fromarray(np.argsort(order).astype(np.uint8)[truth(key)]).convert("P")
        image.putpalette(np.array(colours, np.uint8)[order].tobytes())
        save(root / "masks/{}/f{}.png".format(*key), image)


@pytest.mark.parametrize("orders", [([0, 1, 2], [0, 2, 1]), ([2, 1, 0], [2, 1, 0])])
def test_palettes_in_an_editors_order_need_an_answer(tmp_path, orders):
    write_palettes(tmp_path, [(0, 0, 0), (1, 1, 1), (2, 2, 2)], orders)
    with pytest.raises(UserError, match=r"palette=colours.*palette=indices"):
        read_catalogue(tmp_path)
    np.testing.assert_array_equal(labels_of(read_catalogue(tmp_path, palette="colours")), list(map(truth, KEYS)))
    indices = labels_of(read_catalogue(tmp_path, palette="indices"))[1]
    np.testing.assert_array_equal(indices, np.argsort(orders[1])[truth(KEYS[1])])


@pytest.mark.parametrize("write", [exports.cholecseg8k, exports.endoscapes])
def test_classes_json_names_a_value_that_a_published_list_lacks(tmp_path, write):
    save(read_catalogue(write(tmp_path)).records[0].mask.path, np.full_like(truth(KEYS[0]), 77))
    (problem,) = examine(read_catalogue(tmp_path)).problems
    text(tmp_path / "classes.json", re.search(r"classes\.json.* like (\{.*\})", problem)[1])
    assert labels_of(read_catalogue(tmp_path), "name")[0].all()


def test_masks_numbered_by_sample(tmp_path):
    video(tmp_path / "videos/case1.mkv", [picture(0)] * 100)
    for number in (1, 2, 4):
        save(tmp_path / f"masks/case1/{number:04d}.png", truth(KEYS[0]))
    assert re.search(r"first 5 of its 100 frames.*mask_rate=1.*first_frame=1", read_catalogue(tmp_path).notes[0])
    catalogue = read_catalogue(tmp_path, mask_rate="1", first_frame=1)
    assert [record.frame for record in catalogue.records if record.mask] == [0, 25, 75]
