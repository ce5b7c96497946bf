"""Choosing how a run's network runs. The choice rests on what is installed and never on a timing, so masks repeat."""

import logging
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from onnx import ModelProto

from monai_surg import __version__
from monai_surg.data.hashing import digest, file_digest
from monai_surg.errors import UserError
from monai_surg.files import atomic, cache_folder
from monai_surg.inference.averaging import Averaged
from monai_surg.inference.onnx_model import (
    GRAPH_VERSION,
    count_views,
    difference_from_sample,
    network_graph,
    probe_frames,
    quantise,
    read_onnx,
    to_float16,
    to_onnx,
)
from monai_surg.inference.predictor import Predictor
from monai_surg.inference.runs.network_config import is_safe
from monai_surg.inference.runs.run import Run, open_run
from monai_surg.inference.runtimes import LoadedNetwork, OnnxRuntime, Runtime, TorchRuntime, gpu_providers
from monai_surg.networks.device import choose_device, describe_device
from monai_surg.networks.features import view_count

logger = logging.getLogger(__name__)

_RUNTIMES = ("auto", "onnxruntime", "torch")
_TOLERANCE = 0.05  # in probability: it catches a broken runtime, and passes a GPU's TF32 and its 10-bit mantissa
_CACHED_MODELS = 8
_MOST_WORKERS = 8  # each holds frames and activations of its own


def load_predictor(
    folder: str | Path,
    *,
    device: str = "auto",
    trust: bool = False,
    runtime: str = "auto",
    throughput: bool = False,
    video: bool = True,
) -> Predictor:
    """Return the predictor of a trained run or an export. A frame's mask does not depend on its batch.

    Args:
        folder: the run or export.
        device: auto, cpu, cuda or cuda:N.
        trust: allow a network class of the user's own.
        runtime: auto, onnxruntime or torch. auto takes ONNX Runtime wherever it can run the network.
        throughput: give each core a frame of its own, which suits a file, in place of answering one frame soonest.
        video: with `throughput`, also load the runtimes that video needs now, and not at its first frame.
    """
    run, target, cores = open_run(folder), choose_device(device), torch.get_num_threads()
    workers = min(cores, _MOST_WORKERS) if throughput else 1
    loaded = [_load_network(member, runtime, target, trust, cores // workers) for member in run.members or (run,)]
    chosen = _ensemble(loaded, [member.spec.size for member in run.members], target) if run.members else loaded[0]
    for view in range(chosen.views) if throughput and video else ():
        chosen.view(view, True)
    logger.info(f"Running {run.folder.resolve().name} on {describe_device(target)}, with {chosen.name}.")
    return Predictor(chosen, run.spec, workers=1 if chosen.name == "torch" else workers)


def _ensemble(members: list[LoadedNetwork], sizes: list[tuple[int, int]], device: torch.device) -> LoadedNetwork:
    def build(view: int | None, reduced: bool) -> Runtime:
        return Averaged([member.view(view, reduced) for member in members], sizes)

    return LoadedNetwork(members[0].name, build, min(member.views for member in members), device)


def _load_network(run: Run, runtime: str, device: torch.device, trust: bool, threads: int) -> LoadedNetwork:
    """Load with ONNX Runtime if that is allowed and gives the eager network's answer, and otherwise with PyTorch."""
    if runtime not in _RUNTIMES:
        raise UserError(f"There is no runtime '{runtime}'. Leave it out, or choose from {', '.join(_RUNTIMES)}.")
    installed = runtime != "torch" and (device.type == "cpu" or gpu_providers(device))
    if installed and (model := _onnx_model(run, trust)):
        try:
            build = partial(_onnx_runtime, model, run.spec.size, device, threads)
            loaded = LoadedNetwork("onnxruntime", build, count_views(model), device)
            scores, _ = loaded(probe_frames(1, run.spec.size))
            if difference_from_sample(model, scores) <= _TOLERANCE:
                return loaded
            logger.warning("ONNX Runtime does not repeat this network's answers, so it is not used.")
        except Exception as error:  # the library's errors share no base class
            cause = str(error).strip().partition("\n")[0]
            logger.warning(f"ONNX Runtime cannot run this network ({cause}), so it is not used.")
    if runtime == "onnxruntime":
        raise UserError(f"{run.folder} cannot be run with onnxruntime on {device}. Leave the runtime on auto.")
    network = run.network(device=str(device), trust=trust)

    def build_eager(view: int | None, reduced: bool) -> Runtime:
        half = reduced and device.type == "cuda"
        return TorchRuntime(network, view, precision=torch.float16 if half else torch.float32)

    return LoadedNetwork("torch", build_eager, view_count(network), device)


def _onnx_runtime(
    model: ModelProto, size: tuple[int, int], device: torch.device, threads: int, view: int | None, reduced: bool
) -> Runtime:
    on_cpu = device.type == "cpu"
    graph = network_graph(model, [1 if on_cpu else "batch", 3, *size], view)  # fixed shapes are faster
    if reduced:
        (quantise if on_cpu else to_float16)(graph)
    return OnnxRuntime(graph.SerializeToString(), device, threads)


def _onnx_model(run: Run, trust: bool) -> ModelProto | None:
    """An export's own model, or a run's network converted once and cached by its content."""
    exported = run.folder / "models" / "model.onnx"
    if exported.is_file() and (model := read_onnx(exported)):
        return model
    if not is_safe(run.network_config):  # a user's own class can change while its run stays the same
        return None
    key = digest(
        file_digest(run.weights), run.network_config, run.spec.size, GRAPH_VERSION, __version__, torch.__version__
    )
    path = cache_folder("models") / f"{key}.onnx"
    with suppress(OSError, UserError):
        if model := read_onnx(path):
            path.touch()
            return model
    network = run.network(trust=trust)
    try:
        model = to_onnx(network, run.spec.size)
    except RuntimeError as error:
        logger.warning(f"This network cannot be converted to ONNX ({type(error).__name__}), so PyTorch runs it.")
        return None
    with suppress(OSError):  # a full cache costs time and nothing else
        with atomic(path) as scratch:
            scratch.write_bytes(model.SerializeToString())
        for old in sorted(path.parent.glob("[!.]*.onnx"), key=lambda path: path.stat().st_mtime)[:-_CACHED_MODELS]:
            old.unlink()
    return model
