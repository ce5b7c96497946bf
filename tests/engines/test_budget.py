from types import SimpleNamespace

import pytest

from monai_surg.engines.budget import Budget, StageClock


@pytest.fixture
def now(monkeypatch):
    clock = SimpleNamespace(seconds=1000.0, time=lambda: clock.seconds)
    monkeypatch.setattr("monai_surg.engines.budget.time", clock)
    return clock


def steps_taken(clock, now, seconds_a_step, pause_at=None):
    progress, step = 0, 0
    while progress < 1:
        step += 1
        now.seconds += seconds_a_step + 10 * (step == pause_at)
        progress = clock.advance(progress, step)
    return step


def test_stages_divide_the_steps_exactly(now):
    budget = Budget(max_steps=100)
    clocks = [StageClock(budget, 1 / 3, later / 3) for later in (2, 1, 0)]
    assert [steps_taken(clock, now, 1) for clock in clocks] == [33, 34, 33]


def test_minutes_cover_what_came_before_and_what_is_reserved(now):
    budget = Budget(max_minutes=2, started=now.seconds - 15)
    budget.reserve = 5
    assert steps_taken(StageClock(budget, 0.25, 0.75), now, 0.5) == pytest.approx(50, abs=1)
    assert steps_taken(StageClock(budget, 0.75, 0), now, 0.5, pause_at=20) == pytest.approx(130, abs=1)
    assert budget.spent == pytest.approx(115, abs=0.5)


def test_the_first_limit_ends_the_run(now):
    assert steps_taken(StageClock(Budget(max_steps=7, max_minutes=1)), now, 1) == 7
    assert steps_taken(StageClock(Budget(max_steps=700, max_minutes=1)), now, 1) == 60
