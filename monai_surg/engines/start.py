"""Where a network's training starts from."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from monai_surg.data.catalogue import class_key
from monai_surg.data.checks.frame_hashes import FrameHashes
from monai_surg.data.selection import Selection
from monai_surg.engines.logit_adjustment import output_layer
from monai_surg.errors import UserError, some_of
from monai_surg.inference.evaluation.cohort import blind_spot, frame_hashes_of, roles_in
from monai_surg.inference.runs.unfinished import open_for_init
from monai_surg.networks.normalise import Normalise

logger = logging.getLogger(__name__)


def prepare_network(
    network: nn.Module,
    *,
    device: torch.device,
    weights: str | Path = "none",
    init: str | Path | None = None,
    classes: Sequence[str] = (),
    input_statistics: Sequence[Sequence[float]] | None = None,
) -> nn.Module:
    """Load starting weights, and move the network to `device` with its channels last.

    Args:
        network: a module whose last convolution gives the logits.
        device: where it trains.
        weights: for `network.encoder`: a hub name, a file, or "none" for random weights.
        init: an earlier run of the same network, which takes the place of `weights`.
        classes: the network's. Those that `init` knew keep their output weights, and the others start fresh.
        input_statistics: the channels' means and deviations that `weights` expect, if not the architecture's usual.
    """
    if init:
        _continue_from(network, Path(init), classes)
    elif str(weights).lower() != "none":
        from monai_surg.networks.weights import load_encoder, read_weights

        load_encoder(network.get_submodule("encoder"), read_weights(weights), weights)
        if input_statistics:
            network.normalise = Normalise(*input_statistics)
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


class Inherited(NamedTuple):
    """What a model knows through the runs that it starts from or is taught by.

    Args:
        patients: the pseudonyms of their training patients.
        hashes: each one's hashes of frames.
        doubtful: whether one of them may have trained on a validation patient without that being recognised.
    """

    patients: list[str]
    hashes: list[FrameHashes]
    doubtful: bool


def inherited_patients(folders: Sequence[Path | None], data: Selection) -> Inherited:
    """Refuse a validation or test patient whom an earlier run trained on, and return what those runs knew."""
    patients: list[str] = []
    hashes: list[FrameHashes] = []
    doubtful = False
    scored = {record.patient for record in (*data.validation, *data.test)}
    for run in map(open_for_init, filter(None, folders)):
        roles = roles_in(run, [record for record in data.held_out if record.patient in scored])
        if seen := sorted(patient for patient, role in roles.items() if role == "train"):
            raise UserError(
                f"{run.folder} was trained on {', '.join(seen)}, who would score the new model. Set val_patients to "
                "patients that it has not seen or, if these are other people who only share their names, rename them."
            )
        if scored and (reason := blind_spot(run, strangers=not scored <= roles.keys())):
            logger.warning(f"{run.folder}: {reason} Make sure that it never saw {some_of(sorted(scored), 8)}.")
            doubtful = True
        patients += run.training.get("patients", {}).get("train", [])
        hashes += map(frame_hashes_of, run.members or (run,))
    return Inherited(patients, hashes, doubtful)


def _continue_from(network: nn.Module, folder: Path, classes: Sequence[str]) -> None:
    run = open_for_init(folder)
    earlier, state = run.state_dict(), network.state_dict()
    output = output_layer(network)
    if any(offsets := run.training.get("logit_offsets", ())) and f"{output}.bias" in earlier:  # or they would pile up
        earlier[f"{output}.bias"] = earlier[f"{output}.bias"] - torch.tensor(offsets)
    rows = {class_key(name): row for row, name in enumerate(run.spec.classes, 1)}
    kept = {0: 0} | {row: rows[class_key(name)] for row, name in enumerate(classes, 1) if class_key(name) in rows}
    for key in (f"{output}.weight", f"{output}.bias"):
        if key in earlier and earlier[key].shape[1:] == state[key].shape[1:]:
            state[key][list(kept)] = earlier[key][list(kept.values())].to(state[key].device)
            earlier[key] = state[key]
    try:
        network.load_state_dict(earlier)
    except RuntimeError as error:
        raise UserError(
            f"{folder} was trained with another network ({run.network_config}). "
            "Use the bundle and the network settings that it was trained with."
        ) from error
