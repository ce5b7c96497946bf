import numpy as np
import pytest

from monai_surg.cli.data_options import parse_data_options
from monai_surg.data import assign_splits, read_catalogue
from monai_surg.data.masks import mask_digest
from monai_surg.errors import UserError
from tests import exports
from tests.exports import KEYS, labels_of, text, truth


@pytest.fixture
def root(tmp_path):
    return exports.plain(tmp_path / "a" / "data")


@pytest.mark.parametrize("merge", ["Liver+gall bladder:organ", {"organ": ["liver", "gallbladder"]}])
def test_merging(root, merge):
    catalogue = read_catalogue(root, merge=merge)
    assert catalogue.classes == catalogue.records[0].mask.covers == ("organ",)
    np.testing.assert_array_equal(labels_of(catalogue, "organ")[0], truth(KEYS[0]) > 0)
    assert mask_digest(catalogue.records[0].mask) != mask_digest(read_catalogue(root).records[0].mask)


@pytest.mark.parametrize(
    ("rename", "values"),
    [
        ("liver:background", (0, 0, 1)),
        ("liver:ignore", (0, 255, 1)),
        ("liver:gallbladder,gallbladder:liver", (0, 1, 0)),
    ],
)
def test_renaming(root, rename, values):
    found = labels_of(read_catalogue(root, rename=rename), "gallbladder")[0]
    np.testing.assert_array_equal(found, np.array(values)[truth(KEYS[0])])


def test_a_merged_class_is_not_covered_where_a_part_was_not_annotated(root):
    text(root / "list.csv", "image,mask,patient,classes\nvideo01/f0.png,video01/f0.png,a,liver")
    assert read_catalogue(root, merge="liver+gallbladder:organ").records[0].mask.covers == ()


def test_several_data_sets_each_cover_their_own_classes(root, tmp_path):
    other = exports.plain(tmp_path / "b" / "data")
    text(other / "classes.json", {"Fat": 1, "Gall_Bladder": 2})
    text(root / "split.json", {"train": ["video01", "video02"], "val": ["video03"]})
    catalogue = read_catalogue([root, other])
    assert catalogue.classes == ("liver", "gallbladder", "Fat")
    assert [record.mask.covers for record in catalogue.records[::6]] == [
        ("liver", "gallbladder"),
        ("Fat", "gallbladder"),
    ]
    assert len({record.name for record in catalogue.records}) == 12
    assert len({record.patient for record in catalogue.records}) == 3
    assert "count as one" in catalogue.notes[0]
    np.testing.assert_array_equal(labels_of(catalogue, catalogue.classes)[6], np.array([0, 3, 2])[truth(KEYS[0])])

    apart = assign_splits(read_catalogue([root, other], same_names="different_patients"))
    assert len({record.patient for record in apart.records}) == 6
    assert {record.source for record in apart.records if record.split == "val"} == {0, 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"patient_patern": "x"}, "Did you mean 'patient_pattern'"),
        ({"patient_pattern": "("}, "not a regular expression"),
        ({"layout": "cvta"}, "Did you mean 'cvat'"),
        ({"layout": "cvat"}, "not in the cvat layout"),
        ({"merge": "livr+gallbladder:organ"}, "Did you mean 'liver'"),
        ({"rename": "liver"}, "Write it like"),
        ({"empty_masks": "yes"}, "absent or unlabelled"),
    ],
)
def test_a_wrong_option(root, options, message):
    with pytest.raises(UserError, match=message):
        read_catalogue(root, **options)


def test_options_on_the_command_line():
    given = ["rename=a:b", "rename=c:d", "patient-pattern=(?=x)y"]
    assert parse_data_options(given) == {"rename": "a:b,c:d", "patient_pattern": "(?=x)y"}
    with pytest.raises(UserError, match="name=value"):
        parse_data_options(["absent"])
