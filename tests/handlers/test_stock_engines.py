import pytest
import torch
from monai.data import DataLoader
from monai.engines import SupervisedTrainer

from monai_surg import handlers
from monai_surg.data import CachedFrames, FrameCache, PseudoLabelledFrames, select_data
from monai_surg.engines import Validator
from monai_surg.inference import ModelSpec
from monai_surg.losses import SoftDiceLoss
from monai_surg.networks import PyramidUNet


@pytest.mark.parametrize("decollate", [True, False])
def test_every_exported_handler_runs_on_a_stock_trainer(dataset, tmp_path, decollate):
    data, cached = select_data(dataset, classes="liver"), {"size": (16, 32), "cache": FrameCache()}
    network, loss, spec, cpu = PyramidUNet(widths=(2, 2)), SoftDiceLoss(), ModelSpec(("liver",), (16, 32)), "cpu"
    teacher, optimizer = handlers.frozen_copy(network), torch.optim.SGD(network.parameters(), 0.1)
    items = [{"image": torch.rand(3, 16, 32), "label": torch.rand(2, 16, 32).softmax(0)} for _ in range(4)]
    pool = PseudoLabelledFrames(CachedFrames(data.unlabelled, **cached), folder=tmp_path)
    validator = Validator(device=torch.device(cpu), dataset=CachedFrames(data.validation, **cached), spec=spec)
    attached = [
        handlers.EmaTeacher(network, teacher),
        handlers.PolySchedule(optimizer, power=1),
        handlers.KeepLowestLoss(network, items, loss, interval=0.5),
        handlers.Previews(validator, interval=0.5),
        handlers.PseudoLabeller(teacher, spec, pool),
        handlers.Reporter(),
    ]
    exported = {getattr(handlers, name) for name in handlers.__all__}
    assert set(map(type, attached)) == {each for each in exported if hasattr(each, "attach")}

    before = teacher.head.weight.clone()
    trainer = SupervisedTrainer(
        cpu, 2, DataLoader(items, batch_size=2), network, optimizer, loss, train_handlers=attached, decollate=decollate
    )
    trainer.run()
    assert {"val_loss", "preview/student/dice"} <= trainer.state.metrics.keys()
    assert optimizer.param_groups[0]["lr"] == pytest.approx(0.025)
    assert not torch.equal(teacher.head.weight, before)
    assert pool.read(0)["label"].shape == (2, 16, 32)
