import pytest
import torch
from torch.overrides import TorchFunctionMode

from monai_surg.engines import StepTrainer, machine, train
from monai_surg.networks import PyramidUNet
from tests.engines.tiny import TINY, assert_same_weights, terminate_after, tiny, weights

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"))


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("bundle", TINY)
def test_half_precision_trains_and_ships_float32_weights(bundle, precision, device, dataset, tmp_path):
    run = train(**tiny(bundle, dataset, tmp_path, device=device, precision=precision, max_steps=3))
    assert (run.training["settings"]["precision_used"], run.training["settings"]["device_used"]) == (precision, device)
    assert {tensor.dtype for tensor in weights(tmp_path).values()} == {torch.float32, torch.int64}
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path).values())


def test_the_faster_precision_is_measured_once_and_leaves_the_network_alone(monkeypatch):
    network, timed, step_seconds = PyramidUNet(widths=(2, 3)), [], machine._step_seconds

    def favour_bfloat16(probe, images, precision):
        timed.append(precision)
        return step_seconds(probe, images, precision) + 100 * (precision == "float32")

    monkeypatch.setattr(machine, "_half_precision", lambda _: "bfloat16")
    monkeypatch.setattr(machine, "_step_seconds", favour_bfloat16)
    assert [machine.faster_precision(network, (16, 24), 4) for _ in range(2)] == ["bfloat16"] * 2
    assert timed == ["float32", "bfloat16"]
    assert network.bottom[1].num_batches_tracked == 0


class Waits(TorchFunctionMode):
    """Collects the calls that would make the host wait for a GPU."""

    NAMES = ("new_tensor", "tensor", "item", "tolist", "nonzero", "unique", "__bool__", "__float__", "cpu", "numpy")

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func.__name__ in self.NAMES:
            self.found.append(func.__name__)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("bundle", TINY)
def test_after_the_first_step_no_method_waits_for_the_device(bundle, dataset, tmp_path, monkeypatch):
    steps, iterate = [], StepTrainer._iteration

    def watched(self, engine, batch):
        objective = self.objective

        def watch(*arguments):
            with Waits() as waits:
                steps.append(waits.found)
                return objective(*arguments)

        self.objective = watch
        try:
            return iterate(self, engine, batch)
        finally:
            self.objective = objective

    monkeypatch.setattr(StepTrainer, "_iteration", watched)
    train(**tiny(bundle, dataset, tmp_path))
    assert len(steps) >= 6
    assert not any(steps[1:])


def test_float16_resumes_with_its_loss_scale(dataset, tmp_path):
    settings = {"precision": "float16", "resume": True}
    train(**tiny("liver_mean_teacher", dataset, tmp_path / "whole", **settings))
    with pytest.raises(KeyboardInterrupt):
        train(**tiny("liver_mean_teacher", dataset, tmp_path / "pieces", **settings), on_progress=terminate_after(3))
    assert torch.load(tmp_path / "pieces" / "private" / "state.pt")["stages"][0]["scaler"]["scale"] > 1
    train(**tiny("liver_mean_teacher", dataset, tmp_path / "pieces", **settings))
    assert_same_weights(tmp_path / "whole", tmp_path / "pieces")
