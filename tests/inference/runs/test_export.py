import json
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from monai_surg.errors import UserError
from monai_surg.inference import ModelSpec, Prediction, export_run, load_predictor, open_run
from monai_surg.inference.onnx_model import convert, probe_frames
from monai_surg.inference.runs import export
from monai_surg.inference.runs.raw_frames import PasteIntoFrame
from monai_surg.inference.runtimes import import_onnxruntime
from monai_surg.media.field_of_view import Box, Circle, FieldOfView
from monai_surg.networks import EncoderDecoder, PyramidUNet, ResNetFCN
from tests.toy_models import random_run

NETWORKS = {
    "unet": (PyramidUNet, {}),
    "fcn": (ResNetFCN, {"backbone": "resnet18", "output_stride": 16}),
    "transformer": (EncoderDecoder, {"encoder": "test_vit", "size": (32, 48), "width": 8, "second_view": (16, 32)}),
}


@pytest.fixture(scope="module", params=NETWORKS)
def exported(request, tmp_path_factory):
    kind, arguments = NETWORKS[request.param]
    run = random_run(tmp_path_factory.mktemp("Quorbel") / "run", kind, **arguments)
    for name in ("private/datalist.json", "docs/notes.txt"):
        (run / name).parent.mkdir(exist_ok=True)
        (run / name).write_text("Quorbel")
    export_run(run, out := run.parent / "export")
    return run, out


def raw_frames():
    """One batch: a circle, a rectangle off centre, a circle on a grey canvas, and a black frame."""
    frames = np.zeros((4, 3, 150, 290), np.uint8)
    frames[0] = probe_frames(1, (150, 290))[0]
    frames[1, :, 10:130, 40:150] = probe_frames(2, (120, 110))[1]
    frames[2] = 128
    frames[2, :, 20:140, 60:280] = probe_frames(3, (120, 220))[2]
    return frames


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_both_models_give_the_predictors_probabilities_from_raw_frames(exported):
    run, out = exported
    predictions = list(load_predictor(run, device="cpu", runtime="torch").stream(raw_frames()))
    assert len({prediction.box for prediction in predictions}) == 4 and predictions[3].withheld
    expected = np.array([[prediction.probability(value) for value in range(3)] for prediction in predictions])
    image = raw_frames().astype(np.float32) / 255
    onnx.checker.check_model(out / "models/model.onnx")
    pred, mask = import_onnxruntime().InferenceSession(out / "models/model.onnx").run(None, {"image": image})
    with torch.no_grad():
        scripted = torch.jit.load(out / "models/model.ts")(torch.from_numpy(image)).numpy()
    for found in (scripted, pred):
        assert np.percentile(np.abs(found - expected), 98) < 0.01
    assert (pred[3, 0] == 1).all() and (scripted[3, 0] == 1).all()
    assert np.mean(mask == [prediction.mask() for prediction in predictions]) > 0.99


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("classes", [("liver",), ("liver", "fat")])
def test_the_mask_follows_the_threshold_and_fills_holes(classes):
    spec = ModelSpec(classes, (12, 20), threshold=0.3, fill_holes=True)
    logits = 3 * torch.randn(2, len(classes) + 1, 12, 20, generator=torch.Generator().manual_seed(0))
    logits[:, 1] += 2
    field = FieldOfView((50, 90), Box(2, 10, 48, 80), Circle(25, 45, 36))
    inputs = {"image": torch.zeros(2, 3, 50, 90), "field": torch.tensor([[*field.box, *field.circle]] * 2).float()}
    inputs["scores"] = logits.softmax(1)
    model = convert(PasteIntoFrame(spec), inputs, ["pred", "mask"], {"image": {2: "height", 3: "width"}})
    session = import_onnxruntime().InferenceSession(model.SerializeToString())
    (masks,) = session.run(["mask"], {name: tensor.numpy() for name, tensor in inputs.items()})
    for mask, scores in zip(masks, inputs["scores"].numpy(), strict=True):
        assert np.array_equal(mask, Prediction(scores, field, spec).mask())
        assert not np.array_equal(mask, Prediction(scores, field, replace(spec, fill_holes=False)).mask())


def test_the_metadata_describes_the_model(exported):
    _, out = exported
    session = import_onnxruntime().InferenceSession(out / "models/model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["background", "liver", "fat"]
    described = json.loads((out / "configs/metadata.json").read_text())["network_data_format"]["outputs"]
    assert list(described) == [output.name for output in session.get_outputs()]
    assert (described["pred"]["format"], described["pred"]["spatial_shape"]) == ("probabilities", ["*", "*"])


def test_an_export_predicts_as_its_run_does(exported):
    frame = probe_frames(1, (70, 110))[0]
    ours, theirs = (load_predictor(folder, device="cpu") for folder in exported)
    assert theirs.runtime.name != "torch"
    assert np.array_equal(ours(frame).scores, theirs(frame).scores)


def test_an_export_names_no_patient_and_no_path(exported):
    _, out = exported
    contents = [path.read_bytes() for path in out.rglob("*") if path.is_file()]
    with zipfile.ZipFile(out / "models/model.ts") as archive:
        contents += map(archive.read, archive.namelist())
    for secret in (b"Quorbel", sys.prefix.encode(), b"site-packages", str(Path(export.__file__).parents[1]).encode()):
        assert not any(secret in content for content in contents), secret
    assert sorted(path.name for path in out.iterdir()) == ["LICENSE", "configs", "docs", "models"]


def test_a_model_that_differs_is_not_written(tmp_path, monkeypatch):
    other, to_onnx = open_run(random_run(tmp_path / "other", seed=1)).network(), export.to_onnx
    monkeypatch.setattr(export, "to_onnx", lambda _, size: to_onnx(other, size))
    with pytest.raises(UserError, match="differs from its eager network"):
        export_run(random_run(tmp_path / "run"), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("change", ["file", "operator"])
def test_an_onnx_file_that_reaches_outside_itself_is_refused(tmp_path, change):
    export_run(random_run(tmp_path / "run"), tmp_path / "out")
    model = onnx.load(path := tmp_path / "out/models/model.onnx")
    if change == "file":
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], "other.bin")
    else:
        model.graph.node[3].domain = "mine"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(UserError, match="other files or to custom operators"):
        load_predictor(tmp_path / "out", device="cpu")


def test_onnx_runtime_repeats_the_eager_network(exported):
    frame = probe_frames(2, (70, 110))[1]
    ours, eager = (load_predictor(exported[1], device="cpu", runtime=name) for name in ("onnxruntime", "torch"))
    assert ours(frame).scores == pytest.approx(eager(frame).scores, abs=1e-3)
