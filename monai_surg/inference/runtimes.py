"""Ways to run a network. A runtime maps (N, 3, h, w) uint8 to (N, classes + 1, h, w) float32 probabilities."""

import sys
import threading
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import nn

Runtime = Callable[[np.ndarray], np.ndarray]

_GPU_PROVIDERS = ("TensorrtExecutionProvider", "CUDAExecutionProvider")


class TorchRuntime:
    """Run an eager network where its weights are, in evaluation mode, and leave its mode as it was."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        training = self.network.training
        self.network.eval()
        try:
            with torch.inference_mode():
                batch = torch.from_numpy(pixels).to(next(self.network.parameters()).device)
                logits = self.network(batch.contiguous(memory_format=torch.channels_last) / 255)
                return logits.float().contiguous().softmax(1).cpu().numpy()
        finally:
            self.network.train(training)


class OneByOne:
    """Give a runtime each frame alone. Kernels differ by batch size, and a frame's mask must not depend on that."""

    def __init__(self, runtime: Runtime, name: str) -> None:
        self.runtime = runtime
        self.name = name

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        scores = [self.runtime(frame[None]) for frame in pixels]
        return scores[0] if len(scores) == 1 else np.concatenate(scores)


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
    if find_spec("openvino"):
        return {"openvino": OpenVinoRuntime, "onnxruntime": OnnxRuntime}
    return {"onnxruntime": OnnxRuntime}


def import_onnxruntime() -> Any:
    """Import ONNX Runtime with its telemetry off."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


@cache
def _openvino_core() -> Any:
    """The one core of this process, with telemetry off.

    Each core installs a signal stack, and puts back the earlier one when it is freed. Two that are freed in the order
    of their making leave a stack that no longer exists, and the next Ctrl-C is a segmentation fault.
    """
    # The converter, which is not needed, starts the telemetry on import. This makes that import fail.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    return openvino.Core()


def _gpu_providers(device: torch.device) -> list[str]:
    if device.type != "cuda":
        return []
    return [name for name in _GPU_PROVIDERS if name in import_onnxruntime().get_available_providers()]


def _unit_range(pixels: np.ndarray) -> np.ndarray:
    return np.divide(np.ascontiguousarray(pixels), 255, dtype=np.float32)
