"""Ways to run a network.

A runtime maps (N, 3, h, w) uint8 to (N, classes + 1, h, w) float32 probabilities, and to (N, D) features if it has any.
"""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import nn

from monai_surg.networks.device import autocast
from monai_surg.networks.features import logits_and_features

Output = np.ndarray | tuple[np.ndarray, np.ndarray]
Runtime = Callable[[np.ndarray], Output]

# Not TensorRT, which the GPU wheel lists even without its libraries, and then falls back to the first card.
_GPU_PROVIDERS = ("CUDAExecutionProvider",)
_GPU_BATCH = 4


def scores_and_features(runtime: Runtime, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Run a runtime. It may give (N, D) features beside its probabilities; where it does not, D is 0."""
    output = runtime(pixels)
    return output if isinstance(output, tuple) else (output, np.empty((len(output), 0), np.float32))


class TorchRuntime:
    """Run an eager network where its weights are, in evaluation mode, and leave its mode as it was.

    Args:
        network: maps RGB in 0..1 to logits.
        view: the one view to run, or None for the mean of all.
        precision: what to compute in.
    """

    def __init__(self, network: nn.Module, view: int | None = None, *, precision: torch.dtype = torch.float32) -> None:
        self.network = network
        self._view, self._precision = view, precision

    def __call__(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        training, device = self.network.training, next(self.network.parameters()).device
        self.network.eval()
        try:
            with torch.inference_mode(), autocast(device, self._precision):
                batch = torch.from_numpy(pixels).to(device).contiguous(memory_format=torch.channels_last) / 255
                logits, features = logits_and_features(self.network, batch, self._view)
                return logits.float().contiguous().softmax(1).cpu().numpy(), features.float().cpu().numpy()
        finally:
            self.network.train(training)


class OnnxRuntime:
    """Run an ONNX graph with ONNX Runtime. Several threads may call it at once.

    Args:
        graph: a serialised model, as `network_graph` cuts it.
        device: where to run it.
        threads: how many cores one call may use.
    """

    def __init__(self, graph: bytes, device: torch.device, threads: int) -> None:
        library, wanted = import_onnxruntime(), gpu_providers(device)
        options = library.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # between frames, others need the cores
        providers = [(name, {"device_id": device.index or 0}) for name in wanted]
        self._session = library.InferenceSession(graph, options, [*providers, "CPUExecutionProvider"])
        if wanted and not set(wanted) & set(self._session.get_providers()):  # it takes the CPU if a library is missing
            raise RuntimeError(f"{wanted[-1]} did not load")
        self._session.disable_fallback()
        self._input = self._session.get_inputs()[0].name

    def __call__(self, pixels: np.ndarray) -> Output:
        image = np.divide(np.ascontiguousarray(pixels), 255, dtype=np.float32)
        scores, *features = self._session.run(None, {self._input: image})
        return (scores, features[0]) if features else scores


class LoadedNetwork:
    """A run's network on its device: whole and in float32 for stills, and a view at a time for video.

    Args:
        name: the library that runs it.
        build: makes the runtime of one view, or of all for None, in reduced precision if its second argument is true.
        views: how many views the network averages.
        device: where it runs.
    """

    def __init__(
        self, name: str, build: Callable[[int | None, bool], Runtime], views: int, device: torch.device
    ) -> None:
        self.name, self.views = name, views
        self.batch_size = _GPU_BATCH if device.type == "cuda" else 1
        self._build, self._building = cache(build), threading.Lock()
        self._whole = self._build(None, False)

    def __call__(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Run each frame alone. Kernels differ by batch size, and a still's mask must not depend on that."""
        scores, features = zip(*(scores_and_features(self._whole, frame[None]) for frame in pixels), strict=True)
        return np.concatenate(scores), np.concatenate(features)

    def view(self, index: int | None, reduced: bool) -> Runtime:
        """The runtime of a view, or of all, for up to `batch_size` frames. Reduced is int8, or on a GPU float16."""
        with self._building:
            return self._build(index if self.views > 1 else None, reduced)


@cache
def import_onnxruntime() -> Any:
    """Import ONNX Runtime with its telemetry off. It reads the variable once, while it is imported."""
    variable = "ORT_DISABLE_TELEMETRY"
    given = variable in os.environ
    os.environ.setdefault(variable, "1")
    try:
        import onnxruntime
    finally:
        if not given:
            os.environ.pop(variable, None)
    onnxruntime.disable_telemetry_events()  # in case the caller had imported it already
    return onnxruntime


def gpu_providers(device: torch.device) -> list[str]:
    """ONNX Runtime's installed providers for a GPU, the fastest first."""
    wanted = _GPU_PROVIDERS if device.type == "cuda" else ()
    return [name for name in wanted if name in import_onnxruntime().get_available_providers()]
