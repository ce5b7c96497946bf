import pytest
import torch

from monai_surg.engines import machine, train
from monai_surg.networks import PyramidUNet
from tests.engines.tiny import TINY, tiny, weights

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"))


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("bundle", TINY)
def test_bfloat16_trains_and_ships_float32_weights(bundle, device, dataset, tmp_path):
    run = train(**tiny(bundle, dataset, tmp_path, device=device, precision="bfloat16", max_steps=3))
    assert (run.training["settings"]["precision_used"], run.training["settings"]["device_used"]) == ("bfloat16", device)
    assert {tensor.dtype for tensor in weights(tmp_path).values()} == {torch.float32, torch.int64}
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path).values())


def test_the_faster_precision_is_measured_once_and_leaves_the_network_alone(monkeypatch):
    network, timed, step_seconds = PyramidUNet(widths=(2, 3)), [], machine._step_seconds

    def favour_bfloat16(probe, images, precision):
        timed.append(precision)
        return step_seconds(probe, images, precision) + 100 * (precision == "float32")

    monkeypatch.setattr(machine, "_cpu_has_bfloat16", lambda: True)
    monkeypatch.setattr(machine, "_step_seconds", favour_bfloat16)
    assert [machine.faster_precision(network, (16, 24), 4) for _ in range(2)] == ["bfloat16"] * 2
    assert timed == ["float32", "bfloat16"]
    assert network.bottom[1].num_batches_tracked == 0
