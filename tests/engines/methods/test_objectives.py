import pytest
import torch
from torch import nn

from monai_surg.engines import MeanTeacher, WeakToStrong
from monai_surg.losses import SoftCrossEntropyLoss, SoftDiceLoss
from monai_surg.transforms import Draws, RandAffineNoised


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


@pytest.mark.parametrize(("gain", "counted"), [(60.0, 1), (1.0, 0)])
def test_unlabelled_frames_count_where_the_teacher_is_confident(batch, gain, counted):
    targets, loss = [], SoftCrossEntropyLoss()
    loss.register_forward_hook(lambda _, inputs, __: targets.append(inputs[1]))
    WeakToStrong(teacher=FindsRed(gain), loss=loss, weak=unchanged, strong=unchanged)(batch, FindsRed(), forward, 0.5)
    torch.testing.assert_close(targets[0][2:], batch["label"] * counted)


def test_unlabelled_frames_wait_for_both_the_share_of_the_budget_and_the_step():
    objective = WeakToStrong(teacher=None, loss=None, weak=unchanged, strong=unchanged, start=0.2, first_step=11)
    assert [objective.uses_unlabelled(*when) for when in ((10, 0.5), (11, 0.1), (11, 0.2))] == [False, False, True]
