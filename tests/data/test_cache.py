import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_surg.data import CachedFrames, FrameCache, Heatmap, OneHot, Record, read_catalogue
from monai_surg.data.hashing import digest
from monai_surg.data.patients.splits import spread_runs
from monai_surg.data.synthetic import write_dataset
from monai_surg.media.images import write_image


@pytest.fixture
def frames(tmp_path):
    root = write_dataset(tmp_path / "data", patients=1, frames=2, size=(72, 128))

    def build(target=None, size=(32, 48)):
        records, cache = read_catalogue(root).records, FrameCache(folder=tmp_path)
        return CachedFrames(records, size=size, cache=cache, target=target or OneHot(("liver",)))

    return build


def test_a_frame_is_decoded_once_and_again_only_if_evicted(frames, monkeypatch):
    frames().fill()
    with monkeypatch.context() as patch:
        patch.setattr(CachedFrames, "_store", None)
        again = frames()
        again.fill()
        cached = again[1]
    shutil.rmtree(again.cache.folder)
    np.testing.assert_array_equal(again[1]["label"], cached["label"])


def test_an_edited_mask_or_a_changed_setting_gives_fresh_entries(frames):
    assert frames()[0]["label"][1].any()
    assert frames(size=(16, 32))[0]["image"].shape == (3, 16, 32)
    narrow, wide = (frames(Heatmap(("liver",), d=d))[0]["label"] for d in (5, 100))
    assert narrow[1].sum() > wide[1].sum()
    write_image(frames().data[0].mask.path, np.zeros((72, 128), np.uint8))
    assert not frames()[0]["label"][1].any()


def test_ignored_pixels_and_black_frames_have_no_target(frames):
    labels = np.array([[0, 1, 255]], np.uint8)
    for target in (OneHot(("liver",)), Heatmap(("liver",), "hard")):
        assert target(labels).tolist() == [[[255, 0, 0]], [[0, 255, 0]]]
    write_image(frames().data[0].image, np.zeros((3, 72, 128), np.uint8))
    assert not frames()[0]["label"].any()


def test_relaxation_scales_with_the_frame_height():
    for height, side in ((480, 15), (1080, 33)):
        labels = np.zeros((height, 99), np.uint8)
        labels[200, 50] = 1
        assert np.count_nonzero(Heatmap(("duct",))(labels)[1]) == side**2


def test_the_least_recently_used_entries_go_first_and_the_folder_is_private(tmp_path):
    cache = FrameCache(folder=tmp_path, gigabytes=2500e-9)
    keys = [digest(age) for age in range(3)]
    for age, key in enumerate(keys):
        cache.put(key, np.zeros((1, 10, 100), np.uint8))
        os.utime(cache._path(key), (1000 - age, 1000 - age))
    cache.touch(keys[-1])
    cache.trim()
    assert [cache.get(key) is not None for key in keys] == [True, False, True]
    assert cache.folder.stat().st_mode & 0o077 == 0


def test_the_first_runs_cover_every_video_from_start_to_end():
    records = [Record(f"{video}/{n}", video, Path(video), n) for video in "ab" for n in range(256)]
    runs = spread_runs(records)
    assert [(run[0].patient, run[0].frame) for run in runs[:4]] == [("a", 128), ("b", 0), ("a", 0), ("b", 128)]
    assert sorted(record.name for run in runs for record in run) == sorted(record.name for record in records)


@given(st.integers(20, 30), st.integers(10, 15))
def test_one_run_from_each_of_many_videos_shows_every_stage_of_the_operation(videos, runs_in_each):
    length = 32 * runs_in_each
    records = [Record(f"{video}/{n}", str(video), Path(), n) for video in range(videos) for n in range(length)]
    runs = spread_runs(records, most=32 * videos)
    assert len({run[0].patient for run in runs}) == len(runs) == videos
    assert {5 * run[0].frame // length for run in runs} == {0, 1, 2, 3, 4}


def test_a_deadline_drops_unlabelled_frames_but_never_labelled_ones(dataset, tmp_path, capsys):
    records = [record for record in read_catalogue(dataset).records if record.mask]
    for target, kept in ((None, 4), (OneHot(("liver",)), 20)):
        cached = CachedFrames(records, size=(16, 32), cache=FrameCache(folder=tmp_path), target=target)
        cached.fill(deadline=0)
        assert len(cached) == kept
    assert "Left out 16 of 20" in capsys.readouterr().err
