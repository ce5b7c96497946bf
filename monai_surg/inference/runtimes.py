"""Ways to run a network. A runtime maps (N, 3, h, w) uint8 to (N, classes + 1, h, w) float32 probabilities."""

import os
import sys
import threading
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import nn

from monai_surg.networks.features import logits_and_features

Runtime = Callable[[np.ndarray], np.ndarray | tuple[np.ndarray, np.ndarray]]

_GPU_PROVIDERS = ("TensorrtExecutionProvider", "CUDAExecutionProvider")


def scores_and_features(runtime: Runtime, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Run a runtime. It may give (N, D) features beside its probabilities; where it does not, D is 0."""
    output = runtime(pixels)
    return output if isinstance(output, tuple) else (output, np.empty((len(output), 0), np.float32))


class TorchRuntime:
    """Run an eager network where its weights are, in evaluation mode, and leave its mode as it was."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network

    def __call__(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        training = self.network.training
        self.network.eval()
        try:
            with torch.inference_mode():
                batch = torch.from_numpy(pixels).to(next(self.network.parameters()).device)
                image = batch.contiguous(memory_format=torch.channels_last) / 255
                logits, features = logits_and_features(self.network, image)
                return logits.float().contiguous().softmax(1).cpu().numpy(), features.float().cpu().numpy()
        finally:
            self.network.train(training)


@dataclass
class OneByOne:
    """Give a runtime each frame alone. Kernels differ by batch size, and a frame's mask must not depend on that."""

    runtime: Runtime
    name: str

    def __call__(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores, features = zip(*(scores_and_features(self.runtime, frame[None]) for frame in pixels), strict=True)
        return np.concatenate(scores), np.concatenate(features)


class OnnxRuntime:
    """Run a serialised ONNX graph with ONNX Runtime. Several threads may call it at once."""

    def __init__(self, model: bytes, device: torch.device, threads: int) -> None:
        library = import_onnxruntime()
        options = library.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # between frames, others need the cores
        providers = [(name, {"device_id": device.index or 0}) for name in _gpu_providers(device)]
        self._session = library.InferenceSession(model, options, [*providers, "CPUExecutionProvider"])
        self._input = self._session.get_inputs()[0].name

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self._session.run(None, {self._input: _unit_range(pixels)})[0]


class OpenVinoRuntime:
    """Run a serialised ONNX graph with OpenVINO on the CPU, in float32. Several threads may call it at once."""

    def __init__(self, model: bytes, device: torch.device, threads: int) -> None:
        streams = max(torch.get_num_threads() // threads, 1)
        options = {
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": threads * streams,
            "NUM_STREAMS": streams,
            "ENABLE_CPU_PINNING": False,
        }
        core = _openvino_core()
        self._model = core.compile_model(core.read_model(model), device.type.upper(), options)
        self._local = threading.local()

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        if not hasattr(self._local, "request"):
            self._local.request = self._model.create_infer_request()
        return self._local.request.infer(_unit_range(pixels), share_inputs=True)[0]


def graph_runtimes(device: torch.device) -> dict[str, Callable[[bytes, torch.device, int], Runtime]]:
    """The installed runtimes that can run an ONNX graph on a device, by name, the preferred one first."""
    if device.type != "cpu":
        return {"onnxruntime": OnnxRuntime} if _gpu_providers(device) else {}
    installed = {"openvino": OpenVinoRuntime, "onnxruntime": OnnxRuntime}
    return {name: runtime for name, runtime in installed.items() if find_spec(name)}


@cache
def import_onnxruntime() -> Any:
    """Import ONNX Runtime with its telemetry off. It reads the variable once, while it is imported."""
    library = _import_with("onnxruntime", os.environ, "ORT_DISABLE_TELEMETRY", "1")
    library.disable_telemetry_events()  # in case the caller had imported it already
    return library


@cache
def _openvino_core() -> Any:
    """The one core of this process, with telemetry off.

    Each core installs a signal stack, and puts back the earlier one when it is freed. Two that are freed in the order
    of their making leave a stack that no longer exists, and the next Ctrl-C is a segmentation fault.
    """
    # The converter, which is not needed, starts the telemetry on import. This makes that import fail.
    return _import_with("openvino", sys.modules, "openvino.tools.ovc", None).Core()


def _import_with(module: str, table: MutableMapping[str, Any], key: str, value: Any) -> Any:
    """Import a module while `table` holds `value` under `key`. An entry that the caller has made is left alone."""
    if key in table:
        return import_module(module)
    table[key] = value
    try:
        return import_module(module)
    finally:
        table.pop(key, None)


def _gpu_providers(device: torch.device) -> list[str]:
    wanted = _GPU_PROVIDERS if device.type == "cuda" else ()
    return [name for name in wanted if name in import_onnxruntime().get_available_providers()]


def _unit_range(pixels: np.ndarray) -> np.ndarray:
    return np.divide(np.ascontiguousarray(pixels), 255, dtype=np.float32)
