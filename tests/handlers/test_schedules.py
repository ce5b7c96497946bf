import pytest
import torch
from ignite.engine import Engine
from torch import nn

from monai_surg.handlers import EmaTeacher, KeepLowestLoss, PolySchedule, frozen_copy
from monai_surg.handlers.schedule import gaussian_ramp


def run(step, handler, steps):
    engine = Engine(lambda engine, _: step(engine.state.iteration))
    handler.attach(engine)
    engine.run(range(steps), max_epochs=1)


def test_the_consistency_weight_has_the_papers_values():
    weights = [0.1 * gaussian_ramp(step / 10_000, 0.1) for step in (0, 500, 1000, 5000)]
    assert weights == pytest.approx([0.000674, 0.02865, 0.1, 0.1], rel=1e-3)


def test_the_decay_is_the_papers_over_10000_steps_and_scales_with_the_budget():
    ema = EmaTeacher(nn.Linear(1, 1), nn.Linear(1, 1))
    assert [ema.decay(step, step / 10_000) for step in (1, 1000, 1001)] == pytest.approx([0.99, 0.99, 0.999])
    assert [ema.decay(step, step / 200) for step in (1, 100)] == pytest.approx([0.5, 0.95])


def test_the_teacher_averages_floats_and_copies_integers_in_any_engine():
    student = nn.BatchNorm1d(1)
    teacher = frozen_copy(student)

    def step(_):
        student.weight.data.fill_(3)
        student.running_mean.fill_(8)
        student.num_batches_tracked += 1

    run(step, EmaTeacher(student, teacher, ramp=0, late=1), steps=2)  # a decay of 0.5, twice
    assert (teacher.weight.item(), teacher.running_mean.item(), teacher.num_batches_tracked.item()) == (2.5, 6, 2)
    assert not teacher.training


def test_two_stages_share_one_poly_schedule():
    optimizer, rates = torch.optim.SGD(nn.Linear(1, 1).parameters(), 2.0), []
    stages = [(PolySchedule(optimizer, span=(0, 0.25)), 1), (PolySchedule(optimizer, span=(0.25, 1)), 3)]
    for schedule, steps in stages:
        run(lambda _: rates.append(optimizer.param_groups[0]["lr"]), schedule, steps)
    assert rates == pytest.approx([2 * (1 - step / 4) ** 0.9 for step in range(4)])


def test_the_lowest_loss_is_kept_and_nan_never_is():
    network, biases = nn.Conv2d(3, 1, 1), [float("nan"), 5.0, 2.0, 4.0]
    black = {"image": torch.zeros(3, 2, 2).byte().numpy(), "label": torch.zeros(1, 2, 2).byte().numpy()}
    keep = KeepLowestLoss(network, [black], nn.L1Loss(), interval=0.25)
    run(lambda step: network.bias.data.fill_(biases[step - 1]), keep, steps=4)
    assert network.bias.item() == 2


def test_a_time_limit_fixes_the_frames_that_every_measurement_uses():
    network = nn.Conv2d(3, 1, 1, bias=False)
    black = torch.zeros(3, 2, 2).byte().numpy()
    frames = [{"image": black, "label": black[:1] + level} for level in (51, 102, 255)]
    keep = KeepLowestLoss(network, frames, nn.L1Loss(), seconds=0)
    first, keep.seconds = keep.measure(), 100
    assert round(first, 4) in (0.2, 0.4, 1)
    assert keep.measure() == first
    assert KeepLowestLoss(network, frames, nn.L1Loss()).measure() == pytest.approx(1.6 / 3)
