"""Which frame to label next."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from monai_surg.label.appearance import Coverage
from monai_surg.label.frame_scores import Scored
from monai_surg.label.strategy import Strategy


class _Patient:
    """One patient's frames. The best one is worked out again only after one of them is taken."""

    def __init__(self, frames: list[Scored], typical_uncertainty: float) -> None:
        self.frames = frames
        self.taken = np.zeros(len(frames), bool)
        self.count = 0
        self._coverage = Coverage(np.stack([frame.look for frame in frames]))
        self._best: dict[Strategy, tuple[float, int]] = {}
        # Held-out frames that a model had chosen would be a biased test of that model.
        informed = typical_uncertainty > 0 and frames[0].record.split in (None, "train")
        self._doubt = np.array([f.uncertainty for f in frames], np.float32) / typical_uncertainty if informed else None

    def mark(self, index: int, taken: bool) -> None:
        self.count += int(taken) - int(self.taken[index])
        self.taken[index] = taken
        self._best.clear()

    def best(self, strategy: Strategy) -> tuple[float, int]:
        if strategy not in self._best:
            if strategy == Strategy.UNCERTAINTY and self._doubt is not None:
                gains = self._doubt.copy()
            else:
                gains = self._coverage.gains(self.taken, self._doubt if strategy == Strategy.MIXED else None)
            gains[self.taken] = -np.inf
            self._best[strategy] = float(gains.max()), int(gains.argmax())
        return self._best[strategy]


class Ranking:
    """Hands out frames, most useful first. Every strategy but `random` serves the patients with fewest frames first."""

    def __init__(self, frames: Sequence[Scored], taken: Iterable[str] = (), seed: int | None = None) -> None:
        groups = defaultdict(list)
        for frame in frames:
            groups[frame.record.patient].append(frame)
        typical = sum(frame.uncertainty for frame in frames) / max(len(frames), 1)
        self._patients = [_Patient(groups[name], typical) for name in sorted(groups)]
        self._places = {f.record.name: (p, index) for p in self._patients for index, f in enumerate(p.frames)}
        self._random = np.random.default_rng(seed)
        self.mark(taken)

    def __len__(self) -> int:
        return len(self._places)

    def mark(self, names: Iterable[str], taken: bool = True) -> None:
        """Say that frames are labelled or being labelled, or that they no longer are."""
        for patient, index in filter(None, map(self._places.get, names)):
            patient.mark(index, taken)

    def take(self, strategy: Strategy) -> Iterator[Scored]:
        """Yield the frames that are left, taking each on the assumption that those before it get labelled."""
        while open_ := [patient for patient in self._patients if patient.count < len(patient.frames)]:
            if strategy == Strategy.RANDOM:
                left = np.array([len(patient.frames) - patient.count for patient in open_])
                patient = open_[self._random.choice(len(open_), p=left / left.sum())]
                index = int(self._random.choice(np.flatnonzero(~patient.taken)))
            else:
                fewest = min(patient.count for patient in open_)
                patient = max((p for p in open_ if p.count == fewest), key=lambda p: p.best(strategy)[0])
                index = patient.best(strategy)[1]
            patient.mark(index, True)
            yield patient.frames[index]
