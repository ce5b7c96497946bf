import pytest
import torch
from torch import nn

from monai_surg.engines import MeanTeacher, WeakToStrong
from monai_surg.losses import SoftCrossEntropyLoss, SoftDiceLoss
from monai_surg.transforms import Draws, RandAffineNoised, RandWindowd


class FindsRed(nn.Module):
    """Perfect on the batch below, wherever the red patch is moved to."""

    def __init__(self, gain=60.0):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(gain))

    def forward(self, image):
        self.seen = image
        return torch.cat([0.5 - image[:, :1], image[:, :1] - 0.5], 1) * self.gain


def forward(network, images):
    return network(images)


def unchanged(batch):
    return batch


@pytest.fixture
def batch():
    image = torch.zeros(4, 3, 60, 120)
    image[:, 0, 10:35, 20:60] = 1
    red = image[:2, :1]
    return {"image": image, "label": torch.cat([1 - red, red], 1), "draws": Draws(range(4)), "step": 10}


def mean_teacher(teacher):
    losses = {"loss": SoftDiceLoss(), "consistency": SoftDiceLoss(softmax=False)}
    return MeanTeacher(teacher=teacher, augmentation=unchanged, noise=RandAffineNoised(), **losses)


def test_views_labels_and_predictions_are_brought_into_line(batch):
    student, teacher = FindsRed(), FindsRed()
    losses = mean_teacher(teacher)(batch, student, forward, 0.05)
    assert (student.seen - teacher.seen).abs().mean() > 0.01
    assert len(teacher.seen) == 4
    assert losses["supervised"] < 0.02
    assert losses["consistency"] < 0.02
    assert losses["loss"].item() == pytest.approx((losses["supervised"] + 0.02865 * losses["consistency"]).item(), 1e-3)


def test_consistency_trains_the_student_through_the_warp_and_never_the_teacher(batch):
    student, teacher = FindsRed(1.0), FindsRed()
    mean_teacher(teacher)(batch, student, forward, 1)["consistency"].backward()
    assert student.gain.grad < 0
    assert teacher.gain.grad is None


def weak_to_strong(teacher, **options):
    """The method, and a function that takes a step and returns what the student saw and was told."""
    student, targets, loss = FindsRed(), [], SoftCrossEntropyLoss()
    loss.register_forward_hook(lambda _, inputs, __: targets.append(inputs[1]))
    method = WeakToStrong(teacher=teacher, loss=loss, **{"weak": unchanged, "strong": unchanged} | options)

    def step(unlabelled, *, labelled=2, number=0, progress=0.5):
        """The labelled frames are black, and each unlabelled one is as red as its number says."""
        image = torch.zeros(labelled + len(unlabelled), 3, 4, 6)
        image[labelled:, 0] = torch.tensor(unlabelled)[:, None, None]
        label = torch.stack([1 - image[:labelled, 0], image[:labelled, 0]], 1)
        draws = Draws(range(number, number + len(image)))
        method({"image": image, "label": label, "draws": draws, "step": number}, student, forward, progress)
        return student.seen[:, 0, 0, 0].tolist(), targets[-1][:, :, 0, 0].tolist()

    return method, step


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.269, 0.731]),
        ({"temperature": 0.5}, [0.119, 0.881]),
        ({"confidence": 0.74}, [0, 0]),
        ({"class_weights": [1, 2.718]}, [0.5, 0.5]),
    ],
)
def test_the_teachers_soft_label_counts_where_it_is_confident(options, expected):
    """The logits of a red frame differ by 1, and the sigmoids of 1 and 2 are 0.731 and 0.881."""
    seen, told = weak_to_strong(FindsRed(1.0), **options)[1]([1.0])
    assert (seen, told[0]) == ([0, 1], [1, 0])
    assert told[1] == pytest.approx(expected, abs=1 / 255)


def test_the_teacher_sees_the_whole_frame_once_and_the_student_windows_of_it():
    teacher = FindsRed()
    _, step = weak_to_strong(teacher, weak=RandWindowd(["image", "label"], size=(2, 2)))
    step([1.0])
    assert teacher.seen.shape == (1, 3, 4, 6)
    teacher.seen = None
    assert step([], number=1)[0][1] > 0.5
    assert teacher.seen is None


def test_half_of_each_batch_is_drawn_from_the_latest_frames():
    _, step = weak_to_strong(FindsRed(), memory=2)
    assert step([])[0] == [0, 0]
    step([0.2, 0.6, 1.0])
    reds = [round(red, 1) for number in range(20) for red in step([], labelled=3, number=number)[0]]
    assert (set(reds), reds.count(0)) == ({0, 0.6, 1}, 30)


def test_a_teacher_is_held_for_a_round_and_also_when_resumed():
    teacher = FindsRed()
    method, step = weak_to_strong(teacher, memory=1, rounds=2, start=0.2)
    step([1.0], progress=0.2)
    teacher.gain.data.neg_()
    resumed, step = weak_to_strong(teacher, memory=1, rounds=2, start=0.2)
    resumed.load_state_dict(method.state_dict())
    assert [step(new, progress=progress)[1][1] for new, progress in (([], 0.3), ([1.0], 0.59), ([1.0], 0.61))] == [
        [0, 1],
        [0, 1],
        [1, 0],
    ]


def test_unlabelled_frames_wait_for_both_the_share_of_the_budget_and_the_step():
    objective = WeakToStrong(teacher=None, loss=None, weak=unchanged, strong=unchanged, start=0.2, first_step=11)
    assert [objective.uses_unlabelled(*when) for when in ((10, 0.5), (11, 0.1), (11, 0.2))] == [False, False, True]
