"""Choosing how a run's network runs. The choice rests on what is installed and never on a timing, so masks repeat."""

import logging
from contextlib import suppress
from pathlib import Path

import torch
from onnx import ModelProto

from monai_surg import __version__
from monai_surg.data.hashing import digest, file_digest
from monai_surg.errors import UserError
from monai_surg.files import atomic, cache_folder
from monai_surg.inference.averaging import Averaged
from monai_surg.inference.onnx_model import agrees, inner_graph, read_onnx, to_onnx
from monai_surg.inference.predictor import Predictor
from monai_surg.inference.runs.network_config import is_safe
from monai_surg.inference.runs.run import Run, open_run
from monai_surg.inference.runtimes import OneByOne, TorchRuntime, graph_runtimes
from monai_surg.networks.device import choose_device, describe_device

logger = logging.getLogger(__name__)

_CACHED_MODELS = 8
_MOST_WORKERS = 8  # each holds frames and activations of its own


def load_predictor(
    folder: str | Path, *, device: str = "auto", trust: bool = False, runtime: str = "auto", throughput: bool = False
) -> Predictor:
    """Return the predictor of a trained run or an export. A frame's mask does not depend on its batch.

    Args:
        folder: the run or export.
        device: auto, cpu, cuda or cuda:N.
        trust: allow a network class of the user's own.
        runtime: auto, openvino, onnxruntime or torch. auto takes the first that agrees with the eager network.
        throughput: give each core a frame of its own, which suits a file, in place of answering one frame soonest.
    """
    run, target, cores = open_run(folder), choose_device(device), torch.get_num_threads()
    workers = min(cores, _MOST_WORKERS) if throughput else 1
    members = run.members or (run,)
    loaded = [_choose_runtime(member, runtime, target, trust, cores // workers) for member in members]
    chosen, network = loaded[0], Averaged(loaded, [m.spec.size for m in members]) if run.members else loaded[0]
    logger.info(f"Running {run.folder.resolve().name} on {describe_device(target)}, with {chosen.name}.")
    return Predictor(network, run.spec, workers=1 if chosen.name == "torch" else workers)


def _choose_runtime(run: Run, name: str, target: torch.device, trust: bool, threads: int) -> OneByOne:
    """Return the runtime `name`, or for "auto" the first that agrees with the eager network, or else that network."""
    candidates = graph_runtimes(target)
    if name != "auto":
        if name not in (*candidates, "torch"):
            known = ", ".join(["auto", *candidates, "torch"])
            raise UserError(f"The runtime '{name}' is not installed for the device {target}. Choose from {known}.")
        candidates = {name: candidates[name]} if name in candidates else {}
    model = _onnx_model(run, trust) if candidates else None
    if model is not None:
        graph = inner_graph(model, run.spec.size)
        for candidate, build in candidates.items():
            try:
                runtime = build(graph, target, threads)
                if agrees(runtime, model, run.spec.size):
                    return OneByOne(runtime, candidate)
                logger.warning(f"{candidate} does not repeat this network's answers, so it is not used.")
            except Exception as error:  # the libraries' errors share no base class
                logger.warning(f"{candidate} cannot run this network ({type(error).__name__}), so it is not used.")
    if name not in ("auto", "torch"):
        raise UserError(f"{run.folder} cannot be run with {name}. Leave the runtime on auto.")
    return OneByOne(TorchRuntime(run.network(device=str(target), trust=trust)), "torch")


def _onnx_model(run: Run, trust: bool) -> ModelProto | None:
    """An export's own model, or a run's network converted once and cached by its content."""
    exported = run.folder / "models" / "model.onnx"
    if exported.is_file() and (model := read_onnx(exported)):
        return model
    if not is_safe(run.network_config):  # a user's own class can change while its run stays the same
        return None
    key = digest(file_digest(run.weights), run.network_config, run.spec.size, __version__, torch.__version__)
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
