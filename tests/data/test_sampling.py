from collections import Counter

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from monai_surg.data import CachedFrames, FrameCache, OneHot, StepBatches, select_data
from monai_surg.data.sampling import Order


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

    stream = batches(0).from_step(0, torch.device("cpu"))
    eighth = [next(stream) for _ in range(8)][-1]
    torch.testing.assert_close(batches(0)[7], eighth)
    assert not torch.equal(batches(1)[7]["image"], eighth["image"])
    assert (len(eighth["image"]), len(eighth["label"]), len(set(eighth["seed"].tolist()))) == (6, 3, 6)
