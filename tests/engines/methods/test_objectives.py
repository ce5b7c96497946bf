import pytest
import torch
from torch import nn

from monai_surg.engines import MeanTeacher, WeakToStrong
from monai_surg.losses import SoftCrossEntropyLoss, SoftDiceLoss
from monai_surg.transforms import Draws, RandAffineNoised


class FindsRed(nn.Module):
    """Perfect on the batch below, wherever the red patch is moved to."""

    def __init__(self, sureness=60.0):
        super().__init__()
        self.sureness = nn.Parameter(torch.tensor(sureness))

    def forward(self, image):
        self.seen = image
        return torch.cat([0.5 - image[:, :1], image[:, :1] - 0.5], 1) * self.sureness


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
    assert student.sureness.grad < 0
    assert teacher.sureness.grad is None


@pytest.mark.parametrize(
    ("teacher", "progress", "first_step", "frames", "counted"),
    [(60.0, 0.5, 0, 4, 1), (1.0, 0.5, 0, 4, 0), (60.0, 0.1, 0, 2, None), (60.0, 0.5, 11, 2, None)],
)
def test_unlabelled_frames_count_once_it_is_time_and_where_the_teacher_is_sure(
    batch, teacher, progress, first_step, frames, counted
):
    student, targets = FindsRed(), []
    loss = SoftCrossEntropyLoss()
    loss.register_forward_hook(lambda _, inputs, __: targets.append(inputs[1]))
    objective = WeakToStrong(
        teacher=FindsRed(teacher), loss=loss, weak=unchanged, strong=unchanged, first_step=first_step
    )
    objective(batch, student, forward, progress)
    assert len(student.seen) == frames
    if counted is not None:
        torch.testing.assert_close(targets[0][2:], batch["label"] * counted)
