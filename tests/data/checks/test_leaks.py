import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from monai_surg.data import HeldOutFrames, Record, assign_splits, check_data, read_catalogue, select_data, survey
from monai_surg.data.checks.findings import check_for_training, examine
from monai_surg.data.checks.signatures import describe_frame
from monai_surg.data.unlabelled import read_unlabelled
from monai_surg.errors import UserError
from monai_surg.media.video_writer import write_video
from tests import exports
from tests.exports import KEYS, save, text
from tests.videos import encode


def refuse_copy(index, record, pixels):
    if leak := index.find(record, describe_frame(pixels).signatures):
        raise UserError(leak.message())


def scope(pixels):
    """Put a picture inside a circular black border."""
    return pixels * cv2.circle(np.zeros((180, 320, 1), np.uint8), (150, 90), 110, 1, -1)


def view(seed):
    return scope(exports.picture(seed, (180, 320)))


@pytest.fixture
def root(tmp_path):
    root = exports.plain(tmp_path / "data")
    for number, key in enumerate(KEYS):
        save(root / "images/{}/f{}.png".format(*key), view(number))
        save(root / "masks/{}/f{}.png".format(*key), cv2.resize(exports.truth(key), (320, 180), interpolation=0))
    text(root / "split.json", {"train": ["video01", "video02"], "val": ["video03"]})
    return root


def load(root):
    return assign_splits(read_catalogue(root))


@pytest.mark.parametrize(
    "change",
    [
        lambda pixels: pixels,
        lambda pixels: cv2.resize(pixels, (854, 480)),
        lambda pixels: cv2.resize(pixels[:, 40:261], (96, 64), interpolation=cv2.INTER_AREA),
        lambda pixels: pixels[:, 90:210],
        lambda pixels: cv2.convertScaleAbs(pixels, alpha=219 / 255, beta=16),
    ],
    ids=["re-encoded", "enlarged", "cropped and squeezed", "cropped until no black is left", "limited range"],
)
def test_a_copy_in_the_training_set_is_named_with_its_original(root, change):
    save(root / "images/video01/renamed.jpg", change(view(5)), quality=40)
    with pytest.raises(UserError, match=r"video01.renamed\.jpg.*video03.f1\.png of validation patient 'video03'"):
        check_for_training(load(root), [])


def test_blank_frames_are_no_leak(root):
    y, x = np.mgrid[-1:1:180j, -1:1:320j]
    vignette = scope(np.dstack([200 - 60 * (x * x + y * y)] * 3).astype(np.uint8))
    for patient in ("video01", "video03"):
        for name, pixels in (("black", view(0) * 0), ("grey", view(0) * 0 + 128), ("lens", vignette)):
            save(root / "images" / patient / f"{name}.png", pixels)
    findings = examine(load(root))
    assert (findings.problems, findings.blank) == ([], 6)


def test_a_copy_in_unlabelled_video_is_caught_when_it_is_used(root, tmp_path, monkeypatch):
    write_video(tmp_path / "other.mp4", [view(seed).transpose(2, 0, 1) for seed in (20, 4, 21)], rate=1)
    catalogue, raw = load(root), read_unlabelled(tmp_path / "other.mp4")
    (problem,) = examine(catalogue, raw).problems
    assert "frame 1 of" in problem

    monkeypatch.setattr(survey, "read_frames", None)  # everything is remembered, and no video frame is wanted
    monkeypatch.setattr(survey, "read_mask", None)
    write_video(tmp_path / "new.mp4", [view(30).transpose(2, 0, 1)])
    assert check_for_training(catalogue, read_unlabelled(tmp_path / "new.mp4")).pixels["video01/f0"]["liver"] > 0

    index = HeldOutFrames(record for record in catalogue.records if record.split == "val")
    refuse_copy(index, raw[0], view(20).transpose(2, 0, 1))
    with pytest.raises(UserError, match=r"other\.mp4.*video03"):
        refuse_copy(index, raw[1], cv2.resize(view(4)[:, 40:261], (224, 128)).transpose(2, 0, 1))


def test_a_renamed_video_is_caught_before_training(root, tmp_path):
    write_video(root / "images/video03/clip.mp4", [view(seed).transpose(2, 0, 1) for seed in (20, 21)], rate=1)
    shutil.copy(root / "images/video03/clip.mp4", tmp_path / "other.mp4")
    with pytest.raises(UserError, match=r"other\.mp4.*clip\.mp4"):
        check_for_training(load(root), read_unlabelled(tmp_path / "other.mp4"))


def test_the_index_finds_every_copy_and_nothing_else(tmp_path):
    records = [Record(str(n), "p", save(tmp_path / f"{n}.bmp", exports.picture(n))) for n in range(150)]
    index, stranger = HeldOutFrames(records), Record("x", "x", Path("x.png"))
    for seed in range(150):
        refuse_copy(index, stranger, exports.picture(seed + 150).transpose(2, 0, 1))
        with pytest.raises(UserError, match=rf"\W{seed}\.bmp"):
            refuse_copy(index, stranger, exports.picture(seed, (48, 80)).transpose(2, 0, 1))


@pytest.mark.parametrize("clip", ["video17_01563", "video27_00640", "video52_00160"])
def test_a_real_validation_patients_clip_is_caught_under_another_name(real_data, tmp_path, clip):
    shutil.copy(real_data / "clips" / f"{clip}_25fps.mp4", tmp_path / "other.mp4")
    (problem,) = examine(load(real_data / "cholecseg8k"), read_unlabelled(tmp_path)).problems
    assert f"validation patient '{clip[:7]}'" in problem


def test_a_mask_edited_in_place_is_read_again(root):
    assert check_for_training(load(root), []).pixels["video01/f0"].keys() == {"liver", "gallbladder"}
    save(root / "masks/video01/f0.png", np.ones((180, 320), np.uint8))
    assert check_for_training(load(root), []).pixels["video01/f0"] == {"liver": 180 * 320}


@pytest.mark.parametrize("canvas", [(0, 0, 0), (20, 40, 110), (90, 90, 90)])
def test_a_recorders_canvas_and_captions_hide_no_leak(root, tmp_path, canvas):
    recorded = np.full((270, 480, 3), canvas, np.uint8)
    recorded[40:220, 150:470] = view(5)
    for row in range(3):
        cv2.putText(recorded, "ID 0000 10:11", (5, 20 + 20 * row), 0, 0.4, (235, 235, 235), 1, cv2.LINE_AA)
    encode(tmp_path / "raw" / "rec.mp4", [recorded])
    (problem,) = check_data(root, unlabelled=tmp_path / "raw")["problems"]
    assert "video03" in problem


def panning(seed, count=50):
    """Frames of a camera that moves too fast for frames half a second apart to pass for copies."""
    scene = exports.picture(seed, (120, 300))
    return [np.ascontiguousarray(scene[:, n // 2 : n // 2 + 200]) for n in range(count)]


def test_a_frame_between_those_that_are_sampled_is_found_on_either_side(root, tmp_path):
    frames = panning(40)
    save(root / "images/video03/cut.png", frames[12])
    encode(tmp_path / "raw" / "rec.mp4", frames, rate=25)
    (problem,) = check_data(root, unlabelled=tmp_path / "raw")["problems"]
    assert 6 <= int(re.search(r"Leak: frame (\d+) of", problem)[1]) <= 18
    data = select_data(root, unlabelled_dir=tmp_path / "raw")
    with pytest.raises(UserError, match=r"rec\.mp4.*cut\.png"):
        data.refuse_copy(data.unlabelled[0], frames[0].transpose(2, 0, 1))

    text(root / "patients.csv", "file,patient\nrec.mp4,video03")  # as the message advises
    assert not select_data(root, unlabelled_dir=tmp_path / "raw").unlabelled

    shutil.move(root / "images/video03/cut.png", root / "images/video01")
    shutil.move(tmp_path / "raw" / "rec.mp4", root / "images/video03")
    (problem,) = check_data(root)["problems"]
    assert re.search(r"cut\.png shows the same picture as frame .* of .*rec\.mp4", problem)


def test_colour_bars_are_no_leak_and_a_title_can_be_excluded(root, tmp_path):
    bars = np.array([(191, 191, 191), (191, 191, 0), (0, 191, 191), (191, 0, 191), (191, 0, 0)], np.uint8)
    bars = bars[np.arange(320) // 64][None].repeat(180, 0)
    bars[120:] = bars[120:, ::-1]
    for number, patient in enumerate(("video01", "video03")):
        encode(root / "images" / patient / "rec.mp4", [bars, view(30 + number)], rate=1)
    assert check_data(root)["problems"] == []

    for number, patient in enumerate(("video01", "video03")):
        encode(root / "images" / patient / "rec.mp4", [view(50), view(30 + number)], rate=1)
    (problem,) = check_data(root)["problems"]
    assert "(here 0) in a table for --exclude" in problem
    times = text(tmp_path / "titles.csv", "start,end\n0,1")
    assert check_data(root, exclude=times)["problems"] == []
    assert [record.frame for record in select_data(root, exclude=times).unlabelled] == [1]


def test_a_misfiled_still_moves_alone(root):
    save(root / "images/video01/stray.jpg", view(5))
    text(root / "patients.csv", "file,patient\nstray.jpg,video03")
    data = select_data(root)
    assert (len(data.labelled), len(data.unlabelled), len(data.held_out)) == (4, 0, 3)


def test_a_copy_of_a_held_out_patients_raw_video_is_a_leak(root, tmp_path):
    shutil.copy(encode(tmp_path / "raw" / "video03_part2.mp4", [view(60)]), tmp_path / "raw" / "export.mp4")
    with pytest.raises(UserError, match=r"export\.mp4.*video03_part2"):
        select_data(root, unlabelled_dir=tmp_path / "raw")
