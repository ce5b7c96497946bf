"""The labelling loop on one studies folder. The page and MONAI Label's clients both work through it."""

import threading
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from monai_surg.errors import UserError
from monai_surg.inference import Run, load_predictor
from monai_surg.label.classes import read_classes
from monai_surg.label.clicks import Click, Clicker
from monai_surg.label.embeddings import Embeddings, Still, read_still
from monai_surg.label.models import Models, TrainingSetup, model_key
from monai_surg.label.next_frame import NextFrame
from monai_surg.label.progress import advise, match
from monai_surg.label.proposals import Proposals
from monai_surg.label.split import read_sides, set_aside, side_key
from monai_surg.label.store import ORIGINAL, Store, Table, patient_of
from monai_surg.label.strategy import DEFAULT_STRATEGY, Strategy
from monai_surg.label.training import Trainer
from monai_surg.media.images import read_values

_AHEAD = 2  # frames that are prepared while one is being labelled
_REMEMBERED_PROPOSALS = 16


class Opened(NamedTuple):
    """A frame as it opens for labelling.

    Attributes:
        labels: the (H, W) outlines.
        origin: "draft", "label", "proposal" or "empty".
        revision: what `Store.revision` gave when they were read.
        missing: the classes that were added since its label was saved.
    """

    labels: np.ndarray
    origin: str
    revision: str
    missing: list[str]


class Loop:
    """Offers frames, proposes and corrects outlines, saves labels, and serves each new model.

    Args:
        studies: the frames and labels.
        models: the runs.
        setup: how to train.
        sam: the model for clicks, as a hub name or a folder.
        trust: allow a run whose network is a class of the user's own.

    Attributes:
        proposals: the served model's, or None.
        matches: by frame, in order, how well its proposal matched the label that was then saved.
    """

    def __init__(
        self, studies: Store, models: Models, setup: TrainingSetup, *, sam: str | None = None, trust: bool = False
    ) -> None:
        self.studies, self.models, self.setup, self._trust = studies, models, setup, trust
        self._device = setup.settings.get("device", "auto")
        self.proposals: Proposals | None = None
        self.matches = Table(studies.own / "matches.json")
        self.next_frame = NextFrame(studies)
        self.trainer = Trainer(studies, models, setup, self._serve, trust=trust)
        self._proposed: dict[str, tuple[np.ndarray, dict[str, int]]] = {}
        self._upcoming: list[str] = []
        self._revisited: set[str] = set()
        self._choosing = threading.Lock()
        automatic = not models.served or self.trainer.history.read().get(models.served.folder.name, {}).get("automatic")
        if models.served:
            self._serve(models.served, bool(automatic))
        if automatic:
            self.next_frame.use(None, "")
        self.embeddings = Embeddings(sam, self._device)
        self.clicker = Clicker(self.embeddings)

    @property
    def classes(self) -> dict[str, int]:
        """Each class's value in the labels."""
        return read_classes(self.studies)

    def picture(self, name: str) -> Still:
        """A frame's pixels, by its id."""
        return read_still(self.studies.frame(name))

    def take(self, strategy: Strategy) -> str | None:
        """Hand out the frame that `strategy` chooses now, and start on its proposal."""
        if name := self.next_frame.take(strategy):
            self.embeddings.ahead(partial(self._prepare, name))
        return name

    def advance(self, *, resume: bool = False) -> str | None:
        """Hand out the page's next frame, and prepare those after it.

        Labels that lack a class come first, and with `resume` an unfinished drawing comes before those.
        """
        studies = self.studies
        with self._choosing:
            frames, labels, skipped = studies.frames.names(), studies.labels().names(), studies.skipped.read()
            drafts = [name for name in studies.drafts.names() if name in frames and name not in skipped]
            lacking = [name for name in studies.not_annotated.read() if name in labels.keys() & frames.keys()]
            lacking = [name for name in lacking if name not in skipped]
            waiting = [name for name in lacking if name not in self._revisited]
            self._upcoming = [n for n in self._upcoming if n in frames and n not in labels and n not in skipped]
            while len(self._upcoming) <= _AHEAD and (
                name := self.next_frame.take(DEFAULT_STRATEGY, again=not self._upcoming)
            ):
                self._upcoming += [name] * (name not in self._upcoming)
            order = [*(drafts if resume else ()), *waiting, *self._upcoming, *lacking, *drafts]
            for name in order[: _AHEAD + 1]:
                self.embeddings.ahead(partial(self._prepare, name))
            self._revisited |= set(order[:1]) & set(lacking)
            self._upcoming = [name for name in self._upcoming if name != order[0]]
            return order[0] if order else None

    def open(self, name: str) -> Opened:
        """A frame's draft, or else its label, or else the model's proposal."""
        studies, picture = self.studies, self.picture(name)
        self.embeddings.ahead(partial(self._prepare, name))
        with studies.writing:
            revision, label = studies.revision(name), studies.labels().path(name)
            draft = studies.drafts.path(name) or (None if label else studies.labels(ORIGINAL).path(name))
            missing = studies.not_annotated.read().get(name, []) if label else []
            labels = read_values(path).astype(np.uint8) if (path := draft or label) else None
        if labels is not None:
            if labels.shape != picture.field.shape:
                raise UserError(f"{path} is not of its frame's size. Replace it or remove it.")
            if missing and not draft and (proposal := self.propose(name)) is not None:
                new = np.isin(proposal, [value for known, value in self.classes.items() if known in missing])
                labels = np.where(new & (labels == 0), proposal, labels)
            return Opened(labels, "draft" if draft else "label", revision, missing)
        if (proposal := self.propose(name)) is None:
            return Opened(np.zeros(picture.field.shape, np.uint8), "empty", revision, [])
        self.note_proposal(name, proposal)
        return Opened(proposal, "proposal", revision, [])

    def propose(self, name: str) -> np.ndarray | None:
        """The model's (H, W) outlines for a frame, or None if there is no model, or the patient is a test patient."""
        if not (proposals := self._proposals_for(name)):
            return None
        return proposals.outline(self.picture(name), self.classes, self.clicker if self.embeddings.ready else None)

    def note_proposal(self, name: str, labels: np.ndarray) -> None:
        """Remember the (H, W) proposal that a user was shown, to compare it with the label that they save."""
        if self.proposals:
            earlier = list(self._proposed.items())[1 - _REMEMBERED_PROPOSALS :]
            self._proposed = dict([*earlier, (name, (labels, self.proposals.known(self.classes)))])

    def click(
        self, name: str, labels: np.ndarray, value: int, clicks: Sequence[Click], box: Sequence[int] = ()
    ) -> np.ndarray:
        """Return a frame's (H, W) `labels` after a `box`, or else the last of `clicks`, for the class `value`."""
        picture, proposals = self.picture(name), self._proposals_for(name)
        if not (structure := next((known for known, own in self.classes.items() if own == value), None)):
            raise UserError("Clicks outline a class. Choose one, or use the brush or the polygon.")
        if box:
            return self.clicker.box(picture, labels, value, box)
        if not proposals:
            return self.clicker.click(picture, labels, value, clicks)
        guesses = proposals.logits(picture, structure), proposals.outline(picture, self.classes, None)
        return self.clicker.click(picture, labels, value, clicks, *guesses)

    def save(self, name: str, labels: np.ndarray, covers: Collection[str]) -> None:
        """Save a frame's (H, W) label, for which the user looked for the classes `covers`."""
        studies = self.studies
        with studies.writing:
            studies.frame(name)
            first = not studies.labels().path(name)
            studies.save_label(name, labels, not_annotated=[known for known in self.classes if known not in covers])
            draft = studies.drafts.path(name)
            with suppress(OSError):  # the label is safe, and the rest is bookkeeping
                studies.drop_draft(name, keep=bool(draft and not np.array_equal(read_values(draft), labels)))
                studies.skipped.update({name: None})
                self._revisited.discard(name)
                if first and name in self._proposed:
                    dice = match(self._proposed[name][0], labels, self._proposed[name][1])
                    entry = {"patient": patient_of(name), "labels": len(studies.labels().names()), "dice": dice}
                    self.matches.update({name: entry})

    def set_aside(self, patients: Collection[str], *, test: bool = True) -> None:
        """Make `patients` test patients, or free them again."""
        set_aside(self.studies, patients, test=test, seen=self.seen_patients())

    def seen_patients(self) -> set[str]:
        """The patients whom a model has learnt from or was chosen on, or whom the present training uses."""
        records, sides = self.studies.records(), read_sides(self.studies)
        seen = {patient for patient, role in self.trainer.outside_roles().items() if role != "test"}
        if self.trainer.running() or self.trainer.history.read():
            seen |= {record.patient for record in records if sides.get(side_key(record.patient), "test") != "test"}
        return seen

    def is_test(self, name: str) -> bool:
        """Whether a frame is a test patient's."""
        return read_sides(self.studies).get(side_key(patient_of(name))) == "test"

    def advice(self) -> str:
        """Whether more labels still help, and which class or patient needs them."""
        labelled = self.studies.labelled()
        showing = Counter(value for name, held in labelled.items() for value in held)
        unlabelled = {record.patient for record in self.studies.records()} - set(map(patient_of, labelled))
        counts = {name: showing[value] for name, value in self.classes.items()}
        return advise(list(self.matches.read().values()), counts, sorted(unlabelled))

    def close(self) -> None:
        """Stop all work in the background."""
        self.trainer.close()
        self.embeddings.close()
        self.next_frame.close()

    def _proposals_for(self, name: str) -> Proposals | None:
        """A test patient's labels must owe nothing to the model that they will judge."""
        return None if self.is_test(name) else self.proposals

    def _prepare(self, name: str) -> None:
        if self.embeddings.ready:
            self.embeddings.get(self.picture(name))
        self.propose(name)

    def _serve(self, run: Run, automatic: bool) -> None:
        predictor = load_predictor(run.folder, device=self._device, trust=self._trust)
        self.models.serve(run)
        self.proposals = Proposals(predictor, run.folder.name)
        if not automatic:  # scoring every frame every few minutes would take the cores from the clicks
            self.next_frame.use(predictor, model_key(run))
        for name in self._upcoming:
            self.embeddings.ahead(partial(self._prepare, name))
