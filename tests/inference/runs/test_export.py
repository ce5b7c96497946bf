import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from monai_surg.errors import UserError
from monai_surg.inference import export_run, load_predictor, open_run
from monai_surg.inference.onnx_model import probe_frames
from monai_surg.inference.runs import export
from monai_surg.inference.runtimes import graph_runtimes, import_onnxruntime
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


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_both_models_take_any_batch_and_size(exported):
    run, out = exported
    images = np.random.default_rng(0).random((5, 3, 75, 101), np.float32)
    small = [[Image.fromarray(plane).resize((48, 32), Image.Resampling.BILINEAR) for plane in rgb] for rgb in images]
    with torch.no_grad():
        scores = open_run(run).network()(torch.tensor(np.array([[np.array(p) for p in rgb] for rgb in small])))
        expected = torch.nn.functional.interpolate(scores.softmax(1), (75, 101), mode="bilinear").numpy()
        scripted = torch.jit.load(out / "models/model.ts")(torch.from_numpy(images)).numpy()
    onnx.checker.check_model(out / "models/model.onnx")
    session = import_onnxruntime().InferenceSession(out / "models/model.onnx")
    for found in (scripted, session.run(["pred"], {"image": images})[0]):
        np.testing.assert_allclose(found, expected, atol=1e-4)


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
    other, convert = open_run(random_run(tmp_path / "other", seed=1)).network(), export.to_onnx
    monkeypatch.setattr(export, "to_onnx", lambda _, size: convert(other, size))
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


@pytest.mark.parametrize("runtime", graph_runtimes(torch.device("cpu")))
def test_every_installed_runtime_repeats_the_eager_network(exported, runtime):
    frame = probe_frames(2, (70, 110))[1]
    ours, eager = (load_predictor(exported[1], device="cpu", runtime=name) for name in (runtime, "torch"))
    assert ours(frame).scores == pytest.approx(eager(frame).scores, abs=1e-3)
