import numpy as np
import pytest

from monai_surg.label.progress import advise, match

RISING = [0.5, 0.55, 0.5, 0.6, 0.7, 0.75, 0.8, 0.75]
NOISY = [0.2, 0.9] * 4


def test_a_match_is_dice_on_the_sure_pixels_of_the_classes_that_either_shows():
    proposal, label = np.array([[1, 1, 1, 2, 1]]), np.array([[1, 1, 0, 0, 255]])
    assert match(proposal, label, {"a": 1, "b": 2, "c": 3}) == {"a": 0.8, "b": 0}


@pytest.mark.parametrize(
    ("liver", "fat", "said"),
    [
        (RISING[:7], RISING[:7], "too early to tell whether"),
        (NOISY, NOISY, "too early to tell whether"),
        ([0.95] * 8, RISING, "still help: the proposals for fat"),
        ([0.95] * 8, NOISY, "too early to tell for fat; more labels add little for liver"),
        ([0.95] * 8, [0.6] * 8, "stopped helping fat"),
        ([0.95] * 8, [0.92] * 8, "You can stop"),
    ],
)
def test_the_advice_follows_the_matches(liver, fat, said):
    matches = [{"patient": "p", "dice": {"liver": a, "fat": b}} for a, b in zip(liver, fat, strict=True)]
    assert said in advise(matches, {"liver": 9, "fat": 9}, [])


def test_it_names_the_class_or_the_patient_that_needs_labels():
    matches = [{"patient": patient, "dice": {"liver": 0.5 if patient == "b" else 0.9}} for patient in "abcabc"]
    assert advise(matches, {"liver": 8, "duct": 1}, []).endswith("Look for duct: it is outlined in 1 frame.")
    assert "does worst on b" in advise(matches, {"liver": 8}, ["d"])
    assert advise(matches[:3], {"liver": 8}, ["d", "e"]).endswith("d and 1 more have no label yet.")


def test_it_does_not_say_stop_while_a_patient_lags():
    matches = [{"patient": patient, "dice": {"liver": 0.7 if patient == "b" else 1}} for patient in "aaabaaab"]
    assert "can stop" not in advise(matches, {"liver": 8}, [])
