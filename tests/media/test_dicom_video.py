import numpy as np
import pytest

from monai_surg.data import read_catalogue, read_frame
from monai_surg.data.unlabelled import read_unlabelled
from monai_surg.errors import UserError
from monai_surg.media.video import read_video_frames
from tests.exports import KEYS, save, truth
from tests.tool_exports import dicom_video, video

FRAMES = [np.full((36, 52, 3), (40 + 3 * n, 90, 60), np.uint8) for n in range(60)]


def assert_frames(path, indices):
    found = [frame[:, 9, 9] for frame in read_video_frames(path, indices)]
    assert np.rint((np.array(found)[:, 0] - 40) / 3).tolist() == pytest.approx(indices, abs=1)


@pytest.mark.parametrize(
    ("codec", "container", "syntax", "fragment"),
    [
        ("libx264", "mp4", "102", 1 << 30),
        ("libx264", "mpegts", "102.1", 100),
        ("libx264", "h264", "103", 1 << 30),
        ("mpeg2video", "mpeg2video", "100", 1 << 30),
        ("mpeg2video", "vob", "101", 1 << 30),
    ],
)
def test_a_dicom_video_gives_the_frames_of_its_stream(tmp_path, codec, container, syntax, fragment):
    bare = video(tmp_path / "stream", FRAMES, codec=codec, container=container, pixels="yuv420p")
    path = dicom_video(tmp_path / "data/videos/case1.dcm", bare.read_bytes(), syntax, fragment)
    save(tmp_path / "data/masks/case1/000040.png", truth(KEYS[0]))
    records = read_catalogue(tmp_path / "data").records
    assert [record.frame for record in records] == [0, 25, 40, 50]
    np.testing.assert_array_equal(read_frame(records[2]), next(read_video_frames(bare, [40])))
    assert_frames(path, [0, 40, 59])


def test_a_dicom_video_without_its_stream(tmp_path):
    with pytest.raises(UserError, match=r"a\.dcm is a DICOM video whose stream is missing"):
        read_unlabelled(dicom_video(tmp_path / "a.dcm", b""))


def test_recordings_in_rarer_containers_are_read(tmp_path):
    kinds = {"vob": "mpeg2video", "mpegts": "mpeg2video", "asf": "wmv2", "h264": "libx264"}
    for number, (container, codec) in enumerate(kinds.items()):
        path = tmp_path / f"case{number}.{container.replace('mpegts', 'M2T')}"
        assert_frames(video(path, FRAMES, codec=codec, container=container, pixels="yuv420p"), [0, 50])
    assert [record.frame for record in read_unlabelled(tmp_path)] == [0, 25, 50] * 4
