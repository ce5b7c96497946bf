from monai_surg.data.synthetic import draw_scene
from monai_surg.inference.stock import FrameFiles
from monai_surg.media.images import write_image


def test_two_frames_that_differ_only_in_their_suffix_get_a_mask_each(tmp_path):
    for name in ("a.jpg", "a.png", "b.png"):
        write_image(tmp_path / name, draw_scene(0, 0, (32, 48))[0])
    assert [item["name"] for item in FrameFiles(tmp_path)] == ["a.jpg", "a.png", "b"]
