"""Several data sets as one catalogue, with their classes matched by name, renamed and merged."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from monai_surg.data.catalogue import BACKGROUND, Annotation, Catalogue, Record, Values, class_key, classes_of
from monai_surg.data.options import how_to_set
from monai_surg.data.patients.names import patient_key
from monai_surg.data.reading.class_lists import meaning
from monai_surg.data.reading.layout import Reading
from monai_surg.errors import UserError, some_of, suggest
from monai_surg.media.limits import require_few_classes


def combine(parts: Sequence[tuple[Path, Catalogue]], reading: Reading) -> Catalogue:
    """Join data sets. Each mask goes on covering only the classes that its own data set labels."""
    names = _new_names([name for _, part in parts for name in part.classes], reading)
    classes = classes_of(names.values())
    require_few_classes(parts[0][0], len(classes))
    apart = reading.options.same_names == "different_patients"
    crop = reading.options.crop
    spellings: dict[str, str] = {}
    sources = defaultdict(set)
    records: list[Record] = []
    written: dict[str, str] = {}
    for source, ((_, part), title) in enumerate(zip(parts, _titles([root for root, _ in parts]), strict=True)):
        rename = _Renamer(names, part.classes)
        for record in part.records:
            patient = title + record.patient if apart and record.patient else record.patient
            patient = spellings.setdefault(patient_key(patient), patient)
            sources[patient].add(source)
            mask = record.mask and rename(record.mask)
            number = source if title else record.source
            if (title, patient, mask) != ("", record.patient, record.mask):
                record = replace(record, name=title + record.name, patient=patient, mask=mask, source=number)
            records.append(replace(record, crop=crop) if crop else record)
        written |= {title * apart + name: split for name, split in part.written_splits.items()}
    shared = sorted(patient for patient, found in sources.items() if len(found) > 1)
    if shared and not reading.options.same_names:
        reading.notes.append(
            f"Patients of the same name in several data sets count as one: {some_of(shared)}. "
            f"Set {how_to_set('same_names', 'different_patients')} if they are not."
        )
    layouts = " + ".join(dict.fromkeys(part.layout for _, part in parts))
    written = {spellings.get(patient_key(name), name): split for name, split in written.items()}
    return Catalogue(tuple(records), classes, layouts, written_splits=written, crop=crop)


def _titles(roots: Sequence[Path]) -> list[str]:
    """A distinct folder for each data set's record names, or none for one alone."""
    if len(roots) == 1:
        return [""]
    stems = [root.resolve().name for root in roots]
    repeats = Counter(stems)
    return [f"{stem}/" if repeats[stem] == 1 else f"{stem}-{number}/" for number, stem in enumerate(stems, 1)]


def _new_names(classes: list[str], reading: Reading) -> dict[str, str | None]:
    """Map each data set's spelling of a class to its final name."""
    names: dict[str, str | None] = {name: meaning(name) for name in classes}
    for option, rules in (("rename", reading.options.rename), ("merge", reading.options.merge)):
        current = classes_of(names.values())
        for old in rules:
            if class_key(old) not in map(class_key, current):
                raise UserError(
                    f"{option} names '{old}', which is not a class of the data.{suggest(old, current)} "
                    f"Use some of: {', '.join(current)}."
                )
        new = {class_key(old): meaning(name) for old, name in rules.items()}
        names = {first: name and new.get(class_key(name), name) for first, name in names.items()}
    spellings: dict[str, str] = {}
    return {first: name and spellings.setdefault(class_key(name), name) for first, name in names.items()}


class _Renamer:
    """Renames annotations, which go on sharing their tables."""

    def __init__(self, names: Mapping[str, str | None], classes: Sequence[str]) -> None:
        self._names, self._classes = names, classes
        self._unchanged = all(names[name] == name for name in classes)
        self._done: dict[tuple[int, tuple[str, ...]], tuple[Values, tuple[str, ...]]] = {}

    def __call__(self, mask: Annotation) -> Annotation:
        if self._unchanged:
            return mask
        key = (id(mask.values), mask.covers)
        if key not in self._done:
            values: Values = {value: name and self._names.get(name, BACKGROUND) for value, name in mask.values.items()}
            # A merged class is annotated only where every one of its parts in this data set is.
            seen = set(map(class_key, mask.covers))
            partial = {self._names[name] for name in self._classes if class_key(name) not in seen}
            covers = tuple(name for name in classes_of(map(self._names.get, mask.covers)) if name not in partial)
            self._done[key] = values, covers
        values, covers = self._done[key]
        return replace(mask, values=values, covers=covers)
