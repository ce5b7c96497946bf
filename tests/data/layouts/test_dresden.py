import numpy as np

from monai_surg.data import read_catalogue
from tests.exports import KEYS, frame, labels_of, save, truth


def test_a_frame_under_several_organs_counts_once_with_all_its_masks(tmp_path):
    def outline(name, key, value):
        save(tmp_path / name, np.uint8(255) * (truth(key) == value))

    for name, key, level in (("liver/01/image00", 0, 1), ("gallbladder/01/image07", 0, 9), ("liver/01/image01", 1, 1)):
        save(tmp_path / f"{name}.png", frame(KEYS[key]), compress_level=level)
        outline(f"{name.replace('image', 'mask')}.png", KEYS[key], 1 if "liver" in name else 2)
    save(tmp_path / "multilabel/01/image03.png", frame(KEYS[1]))
    for value, organ in enumerate(("liver", "gallbladder"), 1):
        outline(f"multilabel/01/mask03_{organ}.png", KEYS[1], value)

    catalogue = read_catalogue(tmp_path)
    assert [record.name for record in catalogue.records] == ["gallbladder/01/image07", "multilabel/01/image03"]
    assert all(set(record.mask.covers) == {"liver", "gallbladder"} for record in catalogue.records)
    assert np.array_equal(labels_of(catalogue), [truth(KEYS[0]), truth(KEYS[1])])
