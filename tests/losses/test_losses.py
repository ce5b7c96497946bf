import pytest
import torch
from monai.losses import DiceLoss
from torch.nn import functional

from monai_surg.losses import SoftCrossEntropyLoss, SoftDiceLoss, merge_uncovered


@pytest.fixture
def case():
    torch.manual_seed(0)
    return torch.randn(2, 3, 6, 10), functional.one_hot(torch.randint(3, (2, 6, 10))).permute(0, 3, 1, 2).float()


@pytest.mark.parametrize("options", [{}, {"batch": True}, {"include_background": False}, {"soft_label": True}])
def test_dice_equals_monais_where_every_pixel_counts(case, options):
    torch.testing.assert_close(SoftDiceLoss(**options)(*case), DiceLoss(softmax=True, **options)(*case))


def test_cross_entropy_equals_torchs(case):
    logits, soft = case[0], torch.rand(2, 3, 6, 10).softmax(1)
    torch.testing.assert_close(SoftCrossEntropyLoss()(logits, soft), functional.cross_entropy(logits, soft))
    logits, hard, weights = case[0][:1], case[1][:1], [1.0, 2.0, 5.0]
    expected = functional.cross_entropy(logits, hard.argmax(1), torch.tensor(weights))
    torch.testing.assert_close(SoftCrossEntropyLoss(weights=weights)(logits, hard), expected)


@pytest.mark.parametrize("loss", [SoftDiceLoss(), SoftDiceLoss(soft_label=True), SoftCrossEntropyLoss()])
def test_pixels_with_no_target_count_for_nothing(case, loss):
    logits, target = case
    target[..., 7:] = 0
    torch.testing.assert_close(loss(logits, target), loss(logits[..., :7], target[..., :7]))
    assert loss(logits, target * 0) == 0


def test_the_papers_dice_sharpens_and_the_soft_form_does_not():
    half = torch.full((1, 2, 4, 6), 0.5)
    assert SoftDiceLoss(softmax=False)(half, half) == pytest.approx(0.5, abs=1e-5)
    assert SoftDiceLoss(softmax=False, soft_label=True)(half, half) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("loss", [SoftDiceLoss(), SoftCrossEntropyLoss()])
def test_an_organ_that_was_not_annotated_trades_freely_with_the_background(loss):
    target = torch.tensor([[1.0, 0], [0, 1], [0, 0]]).view(1, 3, 1, 2)
    liver_only = torch.tensor([True, True, False]).view(1, 3, 1, 1)

    def value(*probabilities):
        logits = torch.tensor(probabilities).log().view(1, 3, 1, 1).expand(1, 3, 1, 2)
        return float(loss(merge_uncovered(logits, liver_only), target))

    assert value(0.6, 0.3, 0.1) == pytest.approx(value(0.1, 0.3, 0.6), abs=1e-6)
    assert value(0.6, 0.3, 0.1) != pytest.approx(value(0.8, 0.1, 0.1), abs=1e-3)
