from collections import Counter
from contextlib import closing
from itertools import islice

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from monai_surg.data import CachedFrames, FrameCache, OneHot, StepBatches, select_data
from monai_surg.data.sampling import Order
from monai_surg.data.targets import pack_target, unpack_target


@given(st.integers(1, 50), st.integers(0, 99), st.integers(0, 5))
def test_each_epoch_shows_every_frame_once(count, seed, epoch):
    order = Order(np.ones(count), [seed])
    assert sorted(order[epoch * count + offset] for offset in range(count)) == list(range(count))


def test_weights_set_how_often_a_frame_is_drawn():
    order = Order(np.array([3.0, 1, 1, 1]), [0])
    assert Counter(order[position] for position in range(400))[0] == 200


def test_a_batch_depends_on_the_seed_and_the_step_alone(dataset):
    data, options = select_data(dataset), {"size": (16, 32), "cache": FrameCache()}

    def batches(seed):
        labelled = CachedFrames(data.labelled, target=OneHot(data.classes), **options)
        return StepBatches(labelled, CachedFrames(data.unlabelled, **options), batch_size=6, seed=seed)

    cpu = torch.device("cpu")
    stream = batches(0).from_step(0, cpu)
    eighth = [next(stream) for _ in range(8)][-1]
    torch.testing.assert_close(next(batches(0).from_step(7, cpu)), eighth)
    assert not torch.equal(next(batches(1).from_step(7, cpu))["image"], eighth["image"])
    assert (len(eighth["image"]), len(eighth["label"]), len(set(eighth["seeds"]))) == (6, 3, 6)


def test_unlabelled_frames_can_come_in_some_steps_only_and_then_to_every_process(dataset, monkeypatch):
    data, options = select_data(dataset), {"size": (16, 32), "cache": FrameCache()}
    labelled = CachedFrames(data.labelled, target=OneHot(data.classes), **options)
    batches = StepBatches(labelled, CachedFrames(data.unlabelled, **options), batch_size=2, unlabelled_per_step=0.25)

    def seeds_of(rank):
        monkeypatch.setattr("monai_surg.distributed.rank", lambda: rank)
        with closing(batches.from_step(0, torch.device("cpu"))) as stream:
            return [batch["seeds"] for batch in islice(stream, 9)]

    monkeypatch.setattr("monai_surg.distributed.world_size", lambda: 2)
    first, second = seeds_of(0), seeds_of(1)
    assert [len(seeds) for seeds in first] == [2, 1, 1, 1, 2, 1, 1, 1, 2]
    assert all(ours[0] != theirs[0] and ours[1:] == theirs[1:] for ours, theirs in zip(first, second, strict=True))


@given(st.integers(0, 10**6), st.integers(2, 6))
def test_a_packed_target_comes_back_exactly(seed, classes):
    rng = np.random.default_rng(seed)
    target = OneHot(range(classes - 1))(rng.choice([*range(classes), 255], (5, 9)).astype(np.uint8))
    target[:, rng.random((5, 9)) < 0.3] = rng.integers(0, 256, (classes, 1))
    packed = pack_target(target)
    packed["mixed_at"] = np.flatnonzero(packed["winner"] == 255)
    unpacked = unpack_target({key: torch.from_numpy(value) for key, value in packed.items()})
    np.testing.assert_array_equal(unpacked["label"], target)


def test_frames_stay_on_the_device_while_there_is_room_and_the_batches_are_the_same(dataset, monkeypatch):
    data = select_data(dataset)
    labelled = CachedFrames(data.labelled, target=OneHot(data.classes), size=(16, 32), cache=FrameCache())
    reads, read = [], labelled.read
    monkeypatch.setattr(labelled, "read", lambda index: reads.append(index) or read(index))

    def twenty_epochs(room):
        reads.clear()
        monkeypatch.setattr("monai_surg.data.sampling._BYTES_ON_A_CPU", room)
        with closing(StepBatches(labelled, batch_size=16).from_step(0, torch.device("cpu"))) as stream:
            return list(islice(stream, 20)), len(reads)

    (held, few), (streamed, many) = twenty_epochs(1e9), twenty_epochs(0)
    torch.testing.assert_close(held, streamed)
    assert few <= 4 * 16 < 20 * 16 <= many
