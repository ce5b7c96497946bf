"""The checks that run before any time is spent on training."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from monai_surg.data.catalogue import Catalogue, Record
from monai_surg.data.checks.leaks import HeldOutFrames, Leak, is_distinctive
from monai_surg.data.checks.signatures import hash_signatures
from monai_surg.data.frames import is_video
from monai_surg.data.hashing import file_digest
from monai_surg.data.intervals import Intervals
from monai_surg.data.masks import require_known_values, require_same_shape
from monai_surg.data.survey import FrameSummary, quick_sample, survey_frames, survey_masks
from monai_surg.errors import UserError, collecting, refuse

logger = logging.getLogger(__name__)


@dataclass
class Findings:
    """The figures and problems that `examine` found.

    Attributes:
        pixels: for each labelled record's name, the pixel count of each class that it shows.
        hashes: for the name of each record that was read, its perceptual hash, unless it could be anyone's.
        sizes: the number of frames that were read of each (H, W).
        blank: how many of them are black or of one colour.
    """

    pixels: dict[str, dict[str, int]] = field(default_factory=dict)
    hashes: dict[str, bytes] = field(default_factory=dict)
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    blank: int = 0
    problems: list[str] = field(default_factory=list)


def check_for_training(
    catalogue: Catalogue, unlabelled: Sequence[Record], excluded: Intervals | None = None
) -> Findings:
    """Refuse data with problems.

    Of the frames without masks only a sample of the stills is read, so whatever uses one later passes it to
    `Selection.refuse_copy`.
    """
    for note in catalogue.notes:
        logger.warning(note)
    findings = examine(catalogue, unlabelled, everything=False, excluded=excluded)
    refuse(findings.problems)
    return findings


def examine(
    catalogue: Catalogue,
    unlabelled: Sequence[Record] = (),
    *,
    everything: bool = True,
    excluded: Intervals | None = None,
) -> Findings:
    """Read the masks and frames of a catalogue that has its splits, and search the training frames for leaks.

    Args:
        catalogue: the annotated data.
        unlabelled: further frames. Those of held-out patients count as held out.
        everything: whether to read every frame, or only the labelled ones and a sample.
        excluded: times in the videos that are not used.
    """
    held_out = [record for record in catalogue.records if record.split in ("val", "test")]
    patients = catalogue.held_out_patients()
    withheld = [record for record in unlabelled if record.patient in patients]
    unlabelled = [record for record in unlabelled if record.patient not in patients]
    learnt = [*(record for record in catalogue.records if record.split not in ("val", "test")), *unlabelled]
    index = HeldOutFrames([*held_out, *withheld] if everything else held_out, everything=everything, excluded=excluded)
    read = learnt if everything else quick_sample(learnt)
    summaries = survey_frames(read)

    findings = Findings()
    shapes = {}
    for record, summary in zip([*index.records, *read], [*index.summaries, *summaries], strict=True):
        if isinstance(summary, UserError):
            findings.problems.append(str(summary))
            continue
        findings.sizes[summary.shape] += 1
        findings.blank += not len(summary.signatures)
        if is_distinctive(summary, record):
            findings.hashes[record.name] = hash_signatures(summary.signatures[:1]).tobytes()
        if record.mask:
            shapes[record.name] = summary.shape
    _examine_masks(catalogue, shapes, findings)

    pairs = zip(read, summaries, strict=True)
    copies = list(index.find_all([(record, s.signatures) for record, s in pairs if isinstance(s, FrameSummary)]))
    leaks: dict[tuple[str, str], dict[str, Leak]] = defaultdict(dict)
    for leak in copies or _same_videos(learnt, [*held_out, *withheld]):
        leaks[leak.copy.patient, leak.original.patient][leak.copy.where] = leak
    findings.problems += [next(iter(some.values())).message(len(some) - 1) for some in leaks.values()]
    findings.problems = list(dict.fromkeys(findings.problems))
    return findings


def _examine_masks(catalogue: Catalogue, shapes: dict[str, tuple[int, int]], findings: Findings) -> None:
    labelled = [(record.name, record.mask) for record in catalogue.records if record.mask]
    for (name, mask), summary in zip(labelled, survey_masks([mask for _, mask in labelled]), strict=True):
        if isinstance(summary, UserError):
            findings.problems.append(str(summary))
            continue
        pixels = findings.pixels[name] = {}
        for value, count in summary.counts.items():
            if (shown := mask.values.get(value)) in mask.covers:
                pixels[shown] = pixels.get(shown, 0) + count
        with collecting(findings.problems):
            require_same_shape(mask, summary.shape, shapes.get(name, summary.shape))
        with collecting(findings.problems):
            require_known_values(mask, summary.counts)


def _same_videos(learnt: Sequence[Record], held_out: Sequence[Record]) -> list[Leak]:
    """Pair up videos with the same bytes, which needs no decoding."""

    def videos(records: Sequence[Record]) -> dict[Path, Record]:
        firsts = {record.image: record for record in reversed(records)}
        return {path: record for path, record in firsts.items() if is_video(path) and path.is_file()}

    originals = {file_digest(path): record for path, record in videos(held_out).items()}
    pairs = ((record, originals.get(file_digest(path))) for path, record in videos(learnt).items() if originals)
    return [Leak(record, replace(original, frame=record.frame)) for record, original in pairs if original]
