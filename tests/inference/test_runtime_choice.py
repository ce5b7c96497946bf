import logging
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from monai_surg.errors import UserError
from monai_surg.inference import load_predictor, runtime_choice, runtimes
from monai_surg.inference.onnx_model import probe_frames
from monai_surg.networks import EncoderDecoder
from tests.toy_models import random_run

FRAMES = list(probe_frames(5, (70, 110)))
INSTALLED = list(runtimes.graph_runtimes(torch.device("cpu")))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    arguments = {"encoder": "mobilenetv3_small_050", "size": (64, 96), "width": 16}
    return random_run(tmp_path_factory.mktemp("run"), EncoderDecoder, (64, 96), **arguments)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("name", [*INSTALLED, "torch"])
def test_neither_the_batch_nor_the_threads_change_an_answer(run, name, two_threads):
    alone = [load_predictor(run, device="cpu", runtime=name)(FRAMES[0]).scores]
    batched = list(load_predictor(run, device="cpu", runtime=name, throughput=True).stream(FRAMES))
    assert np.array_equal(batched[0].scores, alone[0])
    eager = load_predictor(run, device="cpu", runtime="torch")
    assert batched[4].scores == pytest.approx(eager(FRAMES[4]).scores, abs=1e-3)


def test_a_conversion_is_remembered_by_content(tmp_path, monkeypatch):
    first = load_predictor(random_run(tmp_path / "a"), device="cpu")(FRAMES[0]).scores
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    retrained = load_predictor(random_run(tmp_path / "a", seed=1), device="cpu")
    assert not np.allclose(retrained(FRAMES[0]).scores, first, atol=0.01)
    monkeypatch.setattr(runtime_choice, "to_onnx", lambda *_: pytest.fail("it converted again"))
    assert np.array_equal(load_predictor(tmp_path / "copy", device="cpu")(FRAMES[0]).scores, first)


def test_a_runtime_that_disagrees_is_passed_over(tmp_path, monkeypatch):
    def skewed(*arguments):
        right = runtimes.OnnxRuntime(*arguments)
        return lambda pixels: right(pixels) + 0.01

    candidates = {"skewed": skewed, "onnxruntime": runtimes.OnnxRuntime}
    monkeypatch.setattr(runtime_choice, "graph_runtimes", lambda _: candidates)
    assert load_predictor(random_run(tmp_path), device="cpu").runtime.name == "onnxruntime"
    del candidates["onnxruntime"]
    assert load_predictor(tmp_path, device="cpu").runtime.name == "torch"
    for name, message in (("skewed", "cannot be run with"), ("tensorflow", "not installed")):
        with pytest.raises(UserError, match=message):
            load_predictor(tmp_path, device="cpu", runtime=name)


def test_loading_says_where_the_network_runs(run, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("monai_surg"), "propagate", True)
    load_predictor(run, device="cpu", runtime="torch")
    assert "on the CPU" in caplog.text and "with torch" in caplog.text


@pytest.mark.skipif("openvino" not in INSTALLED, reason="OpenVINO is an extra")
def test_telemetry_is_off_and_the_process_is_left_as_it_was():
    program = """
import os, sys
from monai_surg.inference import runtimes
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
before, seen = dict(os.environ), set()
def watch(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        seen.add(os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.addaudithook(watch)
runtimes.import_onnxruntime(), runtimes._openvino_core()
assert seen == {"1"} and dict(os.environ) == before and "openvino.tools.ovc" not in sys.modules
assert not [name for name in sys.modules if name.startswith("openvino") and "telemetry" in name]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.skipif("openvino" not in INSTALLED, reason="OpenVINO is an extra")
def test_ctrl_c_is_still_caught_after_one_openvino_model_has_replaced_another(run):
    program = """
import gc, signal, sys
from monai_surg.inference import load_predictor
for _ in range(2):
    served = load_predictor(sys.argv[1], device="cpu", runtime="openvino")
gc.collect()
del served
gc.collect()
signal.signal(signal.SIGINT, lambda *_: print("caught"))
signal.raise_signal(signal.SIGINT)
"""
    assert subprocess.check_output([sys.executable, "-X", "faulthandler", "-c", program, run], text=True) == "caught\n"


@pytest.mark.parametrize("name", INSTALLED)
@pytest.mark.parametrize("view", [(64, 96), (128, 192)])
def test_a_second_view_resizes_the_position_embedding_as_the_eager_network_does(name, view, tmp_path):
    arguments = {"encoder": "test_vit", "size": (96, 144), "second_view": view}
    run = random_run(tmp_path, EncoderDecoder, (96, 144), **arguments)
    weights = torch.load(run / "models" / "model.pt")
    weights["encoder.pos_embed"] *= 100  # as large as the patches' own embeddings
    torch.save(weights, run / "models" / "model.pt")
    ours, eager = (load_predictor(run, device="cpu", runtime=runtime) for runtime in (name, "torch"))
    assert ours(FRAMES[1]).scores == pytest.approx(eager(FRAMES[1]).scores, abs=1e-4)
