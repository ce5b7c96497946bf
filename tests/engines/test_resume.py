import errno
import signal

import pytest
import torch

from monai_surg.engines import train
from monai_surg.errors import UserError, explain
from monai_surg.files import save_tensors
from tests.engines.tiny import TINY, assert_same_weights, terminate_after, tiny, weights


@pytest.mark.parametrize("bundle", TINY)
def test_a_run_stopped_again_and_again_ends_with_the_same_weights(bundle, dataset, tmp_path):
    budget = {"max_steps": 9} | ({"pretraining_epochs": 100} if bundle == "critical_structures" else {})
    train(**tiny(bundle, dataset, tmp_path / "whole", **budget))
    settings = tiny(bundle, dataset, tmp_path / "pieces", resume=True, **budget)
    for _ in range(4):  # of three stages with three steps each, that is within each one and between two
        with pytest.raises(KeyboardInterrupt):
            train(**settings, on_progress=terminate_after(2))
    remaining = []
    train(**settings, on_progress=remaining.append)
    assert remaining == [1]
    assert_same_weights(tmp_path / "whole", tmp_path / "pieces")
    assert not (tmp_path / "pieces" / "private" / "state.pt").exists()


def test_a_change_is_refused_with_the_difference(dataset, tmp_path):
    settings = tiny("liver_mean_teacher", dataset, tmp_path)
    with pytest.raises(KeyboardInterrupt):
        train(**settings, on_progress=terminate_after(2))
    for change, message in [
        ({}, "unfinished run. Add --resume"),
        ({"resume": True, "seed": 4}, "seed was 0 and is now 4"),
        ({"resume": True, "val_patients": "patient00,patient01"}, "data.fingerprint was"),
    ]:
        with pytest.raises(UserError, match=message):
            train(**settings | change)
    assert train(**settings, resume=True).training["steps"] == 6
    assert train(**settings, resume=True, on_progress=pytest.fail).training["steps"] == 6


def test_a_save_that_runs_out_of_room_leaves_the_last_good_state(tmp_path):
    resource = pytest.importorskip("resource")
    path, limits = tmp_path / "state.pt", resource.getrlimit(resource.RLIMIT_FSIZE)
    save_tensors(path, torch.ones(3))
    resource.setrlimit(resource.RLIMIT_FSIZE, (4_000_000, limits[1]))
    try:
        with pytest.raises(OSError, match=str(errno.EFBIG)) as raised:
            save_tensors(path, torch.ones(2_000_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert explain(raised.value).startswith(f"{path}: File too large")
    assert torch.load(path).tolist() == [1, 1, 1]
    assert list(tmp_path.iterdir()) == [path]


def test_running_out_of_memory_says_what_to_lower():
    with pytest.raises(RuntimeError) as raised:
        torch.empty(2**60, dtype=torch.uint8)
    assert "Lower batch_size" in explain(raised.value)


def test_a_handler_of_the_programs_own_is_called_after_the_save_and_decides(dataset, tmp_path):
    saved = []
    earlier = signal.signal(signal.SIGTERM, lambda *_: saved.append((tmp_path / "private" / "state.pt").exists()))
    try:
        run = train(**tiny("liver_mean_teacher", dataset, tmp_path), on_progress=terminate_after(2))
    finally:
        signal.signal(signal.SIGTERM, earlier)
    assert (saved, run.training["steps"]) == ([True], 6)


@pytest.mark.parametrize("bundle", TINY)
def test_an_unfinished_run_can_be_given_to_init(bundle, dataset, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(**tiny(bundle, dataset, tmp_path / "cut"), on_progress=terminate_after(2))
    networks = torch.load(tmp_path / "cut" / "private" / "state.pt")["stages"][-1]["networks"]
    still = {"learning_rate": 1e-20, "max_steps": 1, "method": "supervised", "init": tmp_path / "cut"}
    still |= {} if bundle == "liver_mean_teacher" else {"encoder_rate": 0}
    run = train(**tiny(bundle, dataset, tmp_path / "next", **still))
    torch.testing.assert_close(
        weights(run.folder)["head.weight"], networks.get("teacher", networks["student"])["head.weight"]
    )
    with pytest.raises(UserError, match="was trained on"):
        train(**tiny(bundle, dataset, tmp_path / "leak", **still, val_patients="patient00,patient01,patient02"))
