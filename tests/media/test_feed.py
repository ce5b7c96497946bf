import threading
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from monai_surg.errors import UserError
from monai_surg.media import feed
from monai_surg.media.feed import Feed
from monai_surg.threads import Newest
from tests.videos import encode, number_of, numbered, served


def wait_for(source, number, after=0):
    """Take frames until the one that spells `number`, and return the feed's count for it."""
    while number_of((newest := source.frames.after(after, 60))[1].picture.rgb()) != number:
        after = newest[0]
    return newest[0]


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(feed, "_LONGEST_BACKLOG", 600)  # a busy machine must not make the decoder skip


def test_a_stream_keeps_only_its_newest_frame_and_is_joined_again(tmp_path, patient):
    parts = [encode(tmp_path / f"{n}.ts", map(numbered, range(n, n + 40)), bf=0).read_bytes() for n in (0, 100)]
    second = threading.Event()

    def connections():
        yield [parts[0]]
        second.wait(60)
        yield [parts[1]]

    with served(connections()) as address, Feed(address) as source:
        assert wait_for(source, 39) == 40
        second.set()
        assert wait_for(source, 139, 40) == 80


def test_a_decoder_that_is_behind_goes_on_from_a_fresh_key_frame(monkeypatch):
    monkeypatch.setattr(feed.time, "monotonic", lambda: 10.0)
    decoded = []
    decoder = feed._Decoder(SimpleNamespace(decode=lambda packet: decoded.append(packet.n) or []), Newest(), "x")
    for n, (key, arrived) in enumerate([(0, 10), (1, 10), (0, 10), (0, 9), (1, 9), (0, 10), (1, 10), (0, 10)]):
        decoder(SimpleNamespace(n=n, is_keyframe=key), arrived)
    assert decoded == [1, 2, 6, 7]


def test_what_is_no_source_is_refused_without_its_password(tmp_path):
    with served([[b"no video here"]]) as address, pytest.raises(UserError, match="cannot be read") as refusal:
        Feed(address.replace("//", "//nurse:Quorbel@") + "?key=Quorbel").__enter__()
    assert "Quorbel" not in str(refusal.value) and address in str(refusal.value)
    with pytest.raises(UserError, match="is not a source"):
        Feed(str(tmp_path / "absent.mp4")).__enter__()


@pytest.mark.parametrize("connected", [True, False])
def test_a_camera_is_read_as_rgb(monkeypatch, connected):
    blue = np.full((4, 6, 3), (255, 0, 0), np.uint8)
    camera = SimpleNamespace(set=lambda *_: 0, grab=lambda: connected, retrieve=lambda: (True, blue), release=int)
    monkeypatch.setattr(cv2, "VideoCapture", {2: camera}.get)
    if not connected:
        with pytest.raises(UserError, match="Camera 2 gives no picture"):
            Feed("2").__enter__()
        return
    with Feed("2") as source:
        assert source.frames.after(0, 60)[1].picture.rgb()[:, 0, 0].tolist() == [0, 0, 255]
