import selectors
import socket

import pytest
from huggingface_hub import constants

from monai_surg.errors import UserError
from monai_surg.label.sam import Sam
from monai_surg.networks.weights import read_weights

YEARS = 1_500_000_000


@pytest.mark.parametrize("name", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
@pytest.mark.parametrize(("given", "used"), [(YEARS, 86_400), (30, 30)])
@pytest.mark.parametrize("load", [read_weights, Sam])
def test_a_timeout_of_years_does_not_stop_a_download(monkeypatch, name, given, used, load):
    waited = []

    def download(*_, **__):
        near, far = socket.socketpair()
        with near, far, selectors.DefaultSelector() as selector:
            selector.register(near, selectors.EVENT_WRITE)
            selector.select(getattr(constants, name))
        waited.append(getattr(constants, name))
        raise ConnectionError

    monkeypatch.setattr(constants, name, given)
    monkeypatch.setattr("monai_surg.networks.weights.hf_hub_download", download)
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    with pytest.raises(UserError, match="ConnectionError"):
        load("nobody/nothing")
    assert set(waited) == {used} and getattr(constants, name) == given
