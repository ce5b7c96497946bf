"""Learning what a run's frames look like, and keeping frames that are not surgery out of its unlabelled pool."""

import timeit
from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property

import cv2
import numpy as np
import torch
from torch import nn

from monai_surg import distributed
from monai_surg.data.catalogue import Record
from monai_surg.data.dataset import CachedFrames
from monai_surg.data.patients.splits import by_patient, evenly
from monai_surg.data.pseudo_labels import PseudoLabelledFrames
from monai_surg.engines.trainer import StepTrainer
from monai_surg.inference.familiarity import SAMPLE, Describe, Familiarity, passes_to_learn
from monai_surg.inference.runtimes import TorchRuntime
from monai_surg.media.framing import resize
from monai_surg.media.screening import screen, thumbnail

_SMALL = (112, 112)  # whole patches of 8, 14 and 16 pixels
_SAME_COLOURS = 0.93  # the Bhattacharyya coefficient of two histograms, which no picture that is not surgery reached


def sample_of(dataset: CachedFrames, count: int = SAMPLE) -> tuple[list[np.ndarray], list[str]]:
    """The network inputs and patients of up to `count` frames, spread over the patients and over each one's frames."""
    patients = list(by_patient(dataset.data).values())
    patients = [patients[index] for index in evenly(len(patients), count)]
    records: list[Record] = []
    for done, frames in enumerate(sorted(patients, key=len)):
        share = min((count - len(records)) // (len(patients) - done), len(frames))
        records += [frames[(2 * index + 1) * len(frames) // (2 * share)] for index in range(share)]
    return [dataset.image(record) for record in records], [record.patient for record in records]


def describer(network: nn.Module, precision: torch.dtype = torch.float32) -> Describe:
    """Return the function that gives a network's features of one input, in evaluation mode."""
    runtime = TorchRuntime(network, 0, precision=precision)
    return lambda pixels: runtime(pixels[None].copy())[1][0]


def learn_familiarity(network: nn.Module, labelled: CachedFrames, precision: torch.dtype) -> Familiarity:
    """Learn what the labelled frames look like to a trained network. Every process gets the first one's answer."""
    describe = describer(network, precision)
    own = Familiarity.learn(describe, *sample_of(labelled)) if distributed.is_rank_zero() else Familiarity()
    return distributed.all_gather(own)[0]


def seconds_to_learn(network: nn.Module, labelled: CachedFrames, precision: torch.dtype) -> float:
    """About how long `learn_familiarity` will take."""
    describe, picture = describer(network, precision), labelled.image(labelled.data[0])
    passes = passes_to_learn(min(len(labelled), SAMPLE)) if describe(picture).size else 0
    return distributed.all_reduce_max(1.2 * passes * min(timeit.repeat(lambda: describe(picture), number=1, repeat=2)))


def screen_pools(stages: Sequence[StepTrainer], labelled: CachedFrames) -> None:
    """Have the stages' unlabelled frames screened when they are cached. Call it before any weights change."""
    sources = (frames for stage in stages for frames, _ in stage.batches.sources)
    cached = (frames.frames if isinstance(frames, PseudoLabelledFrames) else frames for frames in sources)
    if pools := [frames for frames in cached if isinstance(frames, CachedFrames) and frames.target is None]:
        admit = PoolScreen(stages[0].network, labelled)
        for pool in pools:
            pool.admit = admit


class PoolScreen:
    """Says which unlabelled frames are surgery, before the run has learnt anything.

    It judges as a finished run would, with the starting network's features of small copies. A frame with the colours
    of one that has passed is spared even that.

    Args:
        network: the starting network. It is copied, so the answers do not depend on when they are asked for.
        labelled: the frames that are known to be surgery.
    """

    def __init__(self, network: nn.Module, labelled: CachedFrames) -> None:
        self._describe = describer(deepcopy(network))
        self._labelled = labelled

    def __call__(self, pictures: Sequence[np.ndarray]) -> list[bool]:
        """Judge some consecutive (3, h, w) uint8 network inputs of one patient."""
        passed, answers = list(self._known_colours), []
        for picture in pictures:
            colours = _histogram(picture)
            verdict = screen(picture)
            surgery = verdict is None and np.max(np.dot(passed, colours)) > _SAME_COLOURS
            if not surgery and not (verdict and self._familiarity.screened):
                mark = self._familiarity.judge(picture, self._describe_small(picture))
                if surgery := not (mark and mark.withheld):
                    passed.append(colours)
            answers.append(bool(surgery))
        return answers

    def _describe_small(self, picture: np.ndarray) -> np.ndarray:
        return self._describe(resize(picture, self._size))

    @cached_property
    def _sample(self) -> tuple[list[np.ndarray], list[str]]:
        return sample_of(self._labelled)

    @cached_property
    def _known_colours(self) -> list[np.ndarray]:
        return [_histogram(picture) for picture in self._sample[0]]

    @cached_property
    def _size(self) -> tuple[int, int]:
        if np.prod(self._labelled.size) <= np.prod(_SMALL):
            return self._labelled.size
        try:
            self._describe(np.zeros((3, *_SMALL), np.uint8))
        except AssertionError, RuntimeError, ValueError:  # this network takes one size only
            return self._labelled.size
        return _SMALL

    @cached_property
    def _familiarity(self) -> Familiarity:
        return Familiarity.learn(self._describe_small, *self._sample)


def _histogram(picture: np.ndarray) -> np.ndarray:
    """The square roots of the shares of a picture's colours."""
    colours = cv2.cvtColor(thumbnail(picture), cv2.COLOR_RGB2YCrCb)
    counts = cv2.calcHist([colours], [0, 1, 2], None, [5, 24, 24], [0, 256] * 3).ravel()
    return np.sqrt(counts / counts.sum())
