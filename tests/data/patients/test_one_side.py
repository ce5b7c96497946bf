"""However a data set is named, cut, moved and re-encoded, no person is on two sides without a refusal."""

import cv2
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_surg.data import read_frame, select_data
from monai_surg.data.checks.frame_hashes import FrameHashes
from monai_surg.data.unlabelled import read_unlabelled
from monai_surg.errors import UserError
from tests.exports import KEYS, classes_json, picture, save, truth
from tests.videos import encode

PEOPLE = st.sampled_from(
    [
        ("case01", "case02", "case03"),
        ("Patient 7", "Patient 8", "Patient 70"),
        ("1001", "1002", "1003"),
        ("P1", "P2", "P3"),
        ("smith", "jones", "okafor"),
        ("2024-03-01", "2024-03-02", "2024-04-01"),
    ]
)
RESPELLINGS = st.sampled_from([str, str.upper, lambda name: name.replace(" ", "_").replace("-", "_")])
# Where recording {n} of person {p} lies. A name that ends in .mp4 is a video, and any other a still.
PLACES = st.sampled_from(
    [
        "{p}/f{n}",
        "{p}/video{n}.mp4",
        "{p}_part{n}.mp4",
        "{p} ({n}).mp4",
        "{p}_{n}.mp4",
        "{p}_{letter}/0001",
        "{p}_000{n}",
        "batch{n}/{p}_000{n}",
        "{annotator}/{p}/f{n}",
        "{annotator}/{p}_000{n}",
        "day{n}/{p}.mp4",
        "{split}/{p}/f{n}",
        "{split}/{p}_000{n}_png.rf.0a{n}",
    ]
)
RAW_PLACES = st.sampled_from(["{p}.mp4", "ward2/{p}_part3.mp4", "stills/{p}_0040", "copy", "2025/recording.mp4"])
SHAPE = (48, 80)


def write(folder, name, pixels):
    if name.endswith(".mp4"):
        return encode(folder / name, [pixels])
    return save(folder / f"{name}.jpg", pixels, quality=80)


def test_no_person_is_on_two_sides(tmp_path_factory):
    accepted = []

    @settings(max_examples=80)
    @given(
        PEOPLE, PLACES, st.lists(RESPELLINGS, min_size=2, max_size=2), RAW_PLACES, st.integers(0, 2), st.integers(0, 9)
    )
    def check(people, place, respellings, raw_place, raw_person, seed):
        root, person_of = tmp_path_factory.mktemp("set"), {}
        classes_json(root / "data")
        for person, name in enumerate(people):
            for n, respell in enumerate(respellings, 1):
                fields = {"letter": " ab"[n], "annotator": ("alice", "bob")[n - 1], "split": ("train", "val")[n - 1]}
                file = place.format(p=respell(name), n=n, **fields)
                person_of[write(root / "data/images", file, picture(10 * person + n, SHAPE))] = person
                mask = f"{file.removesuffix('.mp4')}/0.png" if file.endswith(".mp4") else f"{file}.png"
                save(root / "data/masks" / mask, cv2.resize(truth(KEYS[0]), SHAPE[::-1], interpolation=0))
        # A raw file has either its person's name and new pictures, or no name and an enlarged copy of a frame.
        pixels = (
            picture(99, SHAPE) if "{p}" in raw_place else cv2.resize(picture(10 * raw_person + 1, SHAPE), (160, 96))
        )
        person_of[write(root / "raw", raw_place.format(p=respellings[1](people[raw_person])), pixels)] = raw_person
        try:
            data = select_data(root / "data", unlabelled_dir=root / "raw", split_seed=seed)
            for record in data.unlabelled:
                data.refuse_copy(record, read_frame(record))
        except UserError:
            return
        learnt = {person_of[record.image] for record in (*data.labelled, *data.unlabelled)}
        assert not learnt & {person_of[record.image] for record in data.held_out}
        accepted.append(place)

        for person in range(3):
            write(root / "moved", f"x{person}/other", cv2.resize(picture(10 * person + 2, SHAPE), (120, 72)))
        found = FrameHashes.load(data.frame_hashes().stored()).find(read_unlabelled(root / "moved"))
        assert {patient for patient, split in found if split == "train"} == {f"x{person}" for person in learnt}

    check()
    assert len(set(accepted)) >= 5, "refusing everything is no way to pass"
