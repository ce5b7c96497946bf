import pytest
import torch

from monai_surg.errors import UserError
from monai_surg.networks import choose_device, device

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def cards(monkeypatch):
    """Pretend that the machine has two cards. Those put in the returned dictionary fail with that message."""
    faults = {}
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(device, "_fault", faults.get)
    monkeypatch.setattr(device, "_card_or_cpu", device._card_or_cpu.__wrapped__)
    return faults


@pytest.mark.parametrize("name", ["auto", "cuda", "CUDA"])
def test_each_process_of_torchrun_takes_its_own_card(cards, monkeypatch, name):
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert choose_device(name) == torch.device("cuda:1")
    assert choose_device("cuda:0") == torch.device("cuda:0")


def test_a_card_that_cannot_compute_is_passed_over_with_the_reason(cards, monkeypatch, capsys):
    cards["cuda:0"] = NO_KERNEL
    assert choose_device("auto") == torch.device("cpu")
    assert NO_KERNEL in capsys.readouterr().err
    with pytest.raises(UserError, match="no kernel image"):
        choose_device("cuda")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UserError, match="one process for each GPU"):
        choose_device("auto")


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "meta"])
def test_a_device_that_is_not_there_is_refused(name):
    with pytest.raises(UserError, match=f"'{name}' cannot be used"):
        choose_device(name)
