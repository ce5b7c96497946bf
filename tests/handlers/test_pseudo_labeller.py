import numpy as np
import pytest
import torch

from monai_surg.data import CachedFrames, FrameCache, PseudoLabelledFrames, select_data
from monai_surg.errors import UserError
from monai_surg.handlers import PseudoLabeller
from monai_surg.inference import ModelSpec

SIZE = (32, 48)


@pytest.fixture
def pool(dataset, tmp_path):
    frames = CachedFrames(select_data(dataset).unlabelled, size=SIZE, cache=FrameCache())
    return PseudoLabelledFrames(frames, folder=tmp_path)


def label_with(teacher, pool, **options):
    PseudoLabeller(teacher, ModelSpec(("any",), SIZE), pool, **options).write()


def test_labels_are_the_soft_output_of_this_teacher_and_no_other(pool):
    for teacher in (torch.nn.Conv2d(3, 2, 1), torch.nn.Conv2d(3, 2, 1)):
        label_with(teacher, pool)
        item = pool.read(5)
        expected = teacher(torch.tensor(item["image"]) / 255).softmax(0).detach()
        np.testing.assert_allclose(item["label"] / 255, expected, atol=0.51 / 255)


def test_only_a_damaged_label_is_written_again(pool, tmp_path):
    teacher, seen = torch.nn.Conv2d(3, 2, 1), []
    label_with(teacher, pool)
    next(path for path in tmp_path.rglob("*") if path.is_file()).write_bytes(b"cut short")
    teacher.register_forward_hook(lambda _, images, __: seen.append(len(images[0])))
    label_with(teacher, pool)
    assert seen == [1]


def test_frames_that_time_left_without_a_label_are_not_served(pool):
    label_with(torch.nn.Conv2d(3, 2, 1), pool, seconds=0)
    assert 0 < len(pool.data) < len(pool.frames.data)
    assert all(pool.read(index)["label"].shape == (2, *SIZE) for index in range(len(pool.data)))


def test_a_resumed_run_spends_no_time_on_frames_that_it_had_left(pool):
    teacher = torch.nn.Conv2d(3, 2, 1)
    label_with(teacher, pool, seconds=0)
    before = pool.data
    PseudoLabeller(teacher, ModelSpec(("any",), SIZE), pool, seconds=600).write(resumed=True)
    assert pool.data == before


def test_a_resumed_run_keeps_its_labels_when_the_pool_has_grown(pool):
    teacher, whole = torch.nn.Conv2d(3, 2, 1), pool.frames.data
    pool.frames.fill()
    pool.frames.data = cached_in_time = [record for record in whole if record.patient == whole[-1].patient]
    label_with(teacher, pool)
    pool.frames.data = whole
    PseudoLabeller(teacher, ModelSpec(("any",), SIZE), pool, seconds=600).write(resumed=True)
    assert pool.data == cached_in_time != whole


def test_an_empty_pool_is_refused(tmp_path):
    with pytest.raises(UserError, match="needs unlabelled frames"):
        PseudoLabelledFrames(CachedFrames([], size=SIZE, cache=FrameCache()), folder=tmp_path)
