import logging
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from monai_surg.errors import UserError
from monai_surg.inference import load_predictor, open_run, runtime_choice, runtimes
from monai_surg.inference.onnx_model import network_graph, probe_frames, quantise, to_float16, to_onnx
from monai_surg.networks import EncoderDecoder
from tests.toy_models import random_run

FRAMES = list(probe_frames(5, (70, 110)))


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


@pytest.mark.parametrize("name", ["onnxruntime", "torch"])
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


@pytest.mark.parametrize(("error", "taken"), [(0.004, "onnxruntime"), (0.2, "torch"), (np.nan, "torch")])
def test_a_broken_runtime_is_passed_over_and_one_that_rounds_as_tf32_is_not(tmp_path, monkeypatch, error, taken):
    def skewed(*arguments):
        right = runtimes.OnnxRuntime(*arguments)
        return lambda pixels: runtimes.scores_and_features(right, pixels)[0] + error

    monkeypatch.setattr(runtime_choice, "OnnxRuntime", skewed)
    assert load_predictor(random_run(tmp_path), device="cpu").runtime.name == taken
    if taken == "torch":
        with pytest.raises(UserError, match="cannot be run with"):
            load_predictor(tmp_path, device="cpu", runtime="onnxruntime")


def test_an_unknown_runtime_is_refused(run):
    with pytest.raises(UserError, match="no runtime 'openvino'"):
        load_predictor(run, device="cpu", runtime="openvino")


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_gpu_provider_that_does_not_load_is_noticed(run, monkeypatch):
    library = runtimes.import_onnxruntime()
    if "CUDAExecutionProvider" in library.get_available_providers():
        pytest.skip("here it does load")
    monkeypatch.setattr(runtimes, "gpu_providers", lambda _: ["CUDAExecutionProvider"])
    graph = network_graph(to_onnx(open_run(run).network(), (64, 96)), ["batch", 3, 64, 96])
    with pytest.raises(RuntimeError, match="CUDAExecutionProvider did not load"):
        runtimes.OnnxRuntime(graph.SerializeToString(), torch.device("cuda:0"), 1)


def test_loading_says_where_the_network_runs(run, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("monai_surg"), "propagate", True)
    load_predictor(run, device="cpu", runtime="torch")
    assert "on the CPU" in caplog.text and "with torch" in caplog.text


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
runtimes.import_onnxruntime()
assert seen == {"1"} and dict(os.environ) == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.fixture(scope="module", params=[(64, 96), (128, 192)])
def two_views(request, tmp_path_factory):
    arguments = {"encoder": "test_vit", "size": (96, 144), "second_view": request.param}
    run = random_run(tmp_path_factory.mktemp("views"), EncoderDecoder, (96, 144), **arguments)
    weights = torch.load(run / "models" / "model.pt")
    weights["encoder.pos_embed"] *= 100  # as large as the patches' own embeddings
    torch.save(weights, run / "models" / "model.pt")
    return run


def test_the_whole_network_and_each_view_repeat_the_eager_one(two_views):
    ours, eager = (load_predictor(two_views, device="cpu", runtime=name).runtime for name in ("onnxruntime", "torch"))
    pixels = probe_frames(2, (96, 144))[1:]
    for found, expected in zip(ours(pixels), eager(pixels), strict=True):
        assert found == pytest.approx(expected, abs=1e-4)
    first, second = (runtimes.scores_and_features(ours.view(view, False), pixels) for view in (0, 1))
    assert first[1] == pytest.approx(eager(pixels)[1], abs=1e-4)
    assert second[0] == pytest.approx(eager.view(1, False)(pixels)[0], abs=1e-4)
    mean = np.sqrt(first[0] * second[0])
    assert mean / mean.sum(1) == pytest.approx(eager(pixels)[0], abs=0.01)
    assert not np.allclose(first[0], second[0], atol=0.02)


@pytest.mark.parametrize("view", [0, 1])
def test_reduced_precision_is_close_and_not_the_same(two_views, view):
    """The float16 paths are a GPU's. Here a CPU runs them, with a batch as a GPU would get."""
    network, pixels = open_run(two_views).network(), probe_frames(3, (96, 144))
    expected, model = runtimes.TorchRuntime(network, view)(pixels)[0], to_onnx(network, (96, 144))
    candidates = [runtimes.TorchRuntime(network, view, precision=torch.float16)]
    for reduce in (quantise, to_float16):
        graph = network_graph(model, ["batch", 3, 96, 144], view)
        size = graph.ByteSize()
        reduce(graph)
        assert graph.ByteSize() < 0.9 * size
        candidates.append(runtimes.OnnxRuntime(graph.SerializeToString(), torch.device("cpu"), 1))
    for runtime in candidates:
        assert 1e-6 < np.abs(runtimes.scores_and_features(runtime, pixels)[0] - expected).mean() < 0.01
