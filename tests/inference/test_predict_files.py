import csv
import json
import subprocess
import sys
from fractions import Fraction

import av
import nibabel
import numpy as np
import pytest
from PIL import Image

from monai_surg.data.intervals import Interval, Intervals
from monai_surg.errors import UserError
from monai_surg.inference import PredictSettings, Style, predict
from monai_surg.media.drawing import PALETTE
from monai_surg.media.images import write_image
from tests.toy_models import red_finder, red_patch
from tests.videos import decode, encode, numbered

LOSSLESS = {"codec": "ffv1", "pix_fmt": "bgr0"}


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def load(path):
    return np.array(Image.open(path))


def rows(out):
    return list(csv.DictReader((out / "frames.csv").read_text().splitlines()))


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def test_a_folder_keeps_its_paths_and_no_file_replaces_another(tmp_path):
    for name in ("p1/a.png", "p1/b.png", "p1/b.bmp", "p2/a.1.PNG", "p2/._a.png"):
        save(tmp_path / "in" / name, red_patch())
    for name in ("masks.mp4", "p2/op.mp4", "twin.mp4", "twin.avi"):
        encode(tmp_path / "in" / name, [red_patch()] * 2)
    summary = predict(red_finder((48, 80)), tmp_path / "in", out := tmp_path / "out")
    assert (summary.images, summary.videos, summary.video_frames, summary.problems) == (4, 4, 8, [])
    assert files(out / "masks") == ["p1/a.png", "p1/b.bmp.png", "p1/b.png.png", "p2/a.1.png"]
    assert len(files(out / "overlays")) == 4
    for name in ("masks.mp4", "p2/op", "twin.mp4", "twin.avi"):
        assert files(out / name) == ["frames.csv", "overlay.mp4"]
    assert np.array_equal(load(out / "masks/p1/a.png"), red_patch()[..., 0] == 225)
    assert json.loads((out / "classes.json").read_text()) == {"background": 0, "liver": 1}
    with pytest.raises(UserError, match="not empty"):
        predict(red_finder(), tmp_path / "in", out)


def test_each_frame_of_a_medical_stack_gets_a_mask(tmp_path):
    reds = np.stack([red_patch(left=left)[..., 0] for left in (5, 20, 35, 40, 45)])
    nibabel.save(nibabel.Nifti1Image(reds.T, np.eye(4)), tmp_path / "stack.nii.gz")
    assert predict(red_finder((48, 80)), tmp_path / "stack.nii.gz", tmp_path / "out").images == 5
    assert np.array_equal(load(tmp_path / "out/masks/stack/000002.png"), reds[2] == 225)


def test_heatmaps_hold_the_probability_and_stay_in_their_folder(tmp_path):
    predictor, settings = red_finder((48, 80), ("../../up",)), PredictSettings(heatmaps=True, overlay=False)
    predict(predictor, save(tmp_path / "a.png", red_patch()), out := tmp_path / "out", settings)
    (heatmap,) = (out / "heatmaps").glob("*/a.png")
    assert np.array_equal(load(heatmap), red_patch()[..., 0])
    assert not (out / "overlays").exists()


def test_a_frame_gives_the_same_mask_as_a_png_and_in_a_lossless_video(tmp_path):
    frame = np.random.default_rng(0).integers(0, 256, (49, 81, 3), np.uint8)
    save(tmp_path / "in/a.png", frame)
    encode(tmp_path / "in/v.mkv", [frame], **LOSSLESS)
    predict(red_finder(), tmp_path / "in", out := tmp_path / "out", PredictSettings(masks=True))
    assert np.array_equal(load(out / "masks/a.png"), load(out / "v/masks/000000.png"))


@pytest.mark.parametrize("style", Style)
def test_an_odd_sized_ntsc_video_keeps_its_frames_and_times(tmp_path, style):
    path = encode(tmp_path / "v.mkv", [red_patch((49, 81))] * 31, rate=Fraction(30000, 1001), **LOSSLESS)
    predict(red_finder((49, 81)), path, out := tmp_path / "out", PredictSettings(style=style, masks=True))
    times, frames = decode(out / "overlay.mp4")
    assert times == pytest.approx(np.arange(31) * 1001 / 30000, abs=1e-3)
    assert frames[0].shape == (50, 162 if style == "side-by-side" else 82, 3)
    with av.open(str(out / "overlay.mp4")) as container:
        stream = container.streams.video[0]
        assert (stream.name, stream.codec_context.pix_fmt, stream.frames) == ("h264", "yuv420p", 31)
    assert files(out / "masks") == [f"{index:06d}.png" for index in range(31)]
    assert load(out / "masks/000030.png").shape == (49, 81)
    first, last = rows(out)[0], rows(out)[30]
    assert float(first["area_liver"]) == pytest.approx(24 * 30 / (49 * 81), abs=1e-6)
    assert float(last["area_liver"]) == pytest.approx((24 * 30 - 4) / (49 * 81), abs=1e-6)  # a median takes the corners
    assert float(last["confidence_liver"]) == pytest.approx(225 / 255, abs=1 / 255)


def test_a_range_and_a_stride_keep_the_source_numbers(tmp_path):
    path = encode(tmp_path / "v.mp4", map(numbered, range(75)), g=12)
    predict(red_finder(), path, out := tmp_path / "out", PredictSettings(start=1, end=2, stride=10, masks=True))
    assert [(row["frame"], float(row["time"])) for row in rows(out)] == [("25", 1), ("35", 1.4), ("45", 1.8)]
    assert files(out / "masks") == ["000025.png", "000035.png", "000045.png"]
    assert decode(out / "overlay.mp4")[0] == pytest.approx([0, 0.4, 0.8])
    assert "lasts 3.00 s" in predict(red_finder(), path, tmp_path / "late", PredictSettings(start=5)).problems[0]


def test_nothing_is_drawn_outside_the_intervals_or_on_black(tmp_path):
    frames = [red_patch()] * 5 + [np.zeros((48, 80, 3), np.uint8)] + [red_patch()] * 2
    settings = PredictSettings(
        style=Style.FILL,
        intervals=Intervals((Interval("v", 0.04, 0.28),)),
        exclude=Intervals((Interval("", 0.08, 0.12),)),
    )
    predict(red_finder(), encode(tmp_path / "v.mkv", frames, **LOSSLESS), out := tmp_path / "out", settings)
    assert "".join(row["drawn"] for row in rows(out)) == "01011010"
    assert rows(out)[5]["confidence_liver"] == ""
    shown = decode(out / "overlay.mp4")[1]
    for frame, source, drawn in zip(shown, frames, "01011010", strict=True):
        tint = 0.35 * int(drawn)
        assert frame[22, 25] == pytest.approx((1 - tint) * source[22, 25] + tint * PALETTE[1], abs=12)
    assert shown[5][16:].max() < 12 and rows(out)[5]["mark"] == "dark"


def test_the_overlay_carries_no_tags_and_no_sound(tmp_path):
    def tag(container, stream):
        container.metadata["title"] = stream.metadata["handler_name"] = "Quorbel"
        sound = container.add_stream("aac", rate=8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux([*sound.encode(silence), *sound.encode()])

    path = encode(tmp_path / "Quorbel/Quorbel.mp4", [red_patch()] * 3, prepare=tag)
    assert b"Quorbel" in path.read_bytes()
    predict(red_finder(), path, out := tmp_path / "out")
    assert not any(b"Quorbel" in file.read_bytes() for file in out.iterdir())
    with av.open(str(out / "overlay.mp4")) as container:
        assert [stream.type for stream in container.streams] == ["video"]


def test_bad_files_do_not_stop_a_folder(tmp_path):
    source = tmp_path / "in"
    cut = encode(source / "cut.mp4", map(numbered, range(50)), bf=0)
    cut.write_bytes(data := cut.read_bytes()[:-1500])
    encode(source / "good.mp4", [red_patch()] * 3)
    (source / "a.png").write_text("junk")
    (source / "b.mp4").write_text("junk")
    summary = predict(red_finder(), source, out := tmp_path / "out")
    assert [problem.split()[0] for problem in summary.problems] == [str(source / n) for n in ("a.png", "b.mp4", cut)]
    kept = len(decode(out / "cut/overlay.mp4")[0])
    assert 0 < kept == len(rows(out / "cut")) == 50 - summary.lost_frames < 50
    assert f"{50 - kept} of 50 frames were lost" in summary.problems[2]
    assert len(rows(out / "good")) == 3 and cut.read_bytes() == data


def test_an_interrupted_overlay_plays_and_matches_its_table(tmp_path):
    predictor, calls = red_finder(), iter(range(99))
    runtime = predictor.runtime

    def interrupted(pixels):
        if next(calls) == 40:
            raise KeyboardInterrupt
        return runtime(pixels)

    predictor.runtime = interrupted
    with pytest.raises(KeyboardInterrupt):
        predict(predictor, encode(tmp_path / "v.mp4", map(numbered, range(75))), out := tmp_path / "out")
    assert 25 < len(decode(out / "overlay.mp4")[0]) == len(rows(out)) <= 41


@pytest.mark.skipif(sys.platform == "win32", reason="a limit on file size stands in for a full disk")
def test_a_full_disk_names_the_file_and_leaves_it_playable(tmp_path):
    program = """
import resource, sys, pathlib, numpy
from monai_surg.media.video_writer import write_video
from monai_surg.errors import explain
resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))
try:
    write_video(pathlib.Path(sys.argv[1]), numpy.random.default_rng(0).integers(0, 256, (500, 3, 48, 80), "uint8"))
except OSError as error:
    print(explain(error))
"""
    result = subprocess.run([sys.executable, "-c", program, tmp_path / "v.mp4"], capture_output=True, text=True)
    assert result.stdout.startswith(f"{tmp_path / 'v.mp4'}: File too large") and not result.stderr
    with av.open(str(tmp_path / "v.mp4")) as container:
        assert len(list(zip(range(25), container.decode(video=0), strict=False))) == 25


def test_without_an_overlay_the_table_still_says_which_frames_are_gated(tmp_path):
    settings = PredictSettings(overlay=False, intervals=Intervals((Interval("", 0.04, 0.12),)))
    predict(red_finder(), encode(tmp_path / "v.mkv", [red_patch()] * 4, **LOSSLESS), tmp_path / "out", settings)
    assert [row["drawn"] for row in rows(tmp_path / "out")] == list("0110")


def test_the_table_of_stills_says_which_were_withheld_and_why(tmp_path):
    write_image(tmp_path / "in" / "=lit.png", red_patch().transpose(2, 0, 1))
    write_image(tmp_path / "in" / "off.png", np.zeros((3, 48, 80), np.uint8))
    summary = predict(red_finder(), tmp_path / "in", tmp_path / "out")
    with (tmp_path / "out" / "frames.csv").open() as table:
        assert list(csv.reader(table)) == [["name", "drawn", "mark"], ["'=lit", "1", ""], ["off", "0", "dark"]]
    assert (summary.images, summary.withheld) == (2, 1)
