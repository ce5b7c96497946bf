"""Writing a trained model as a MONAI bundle."""

from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any

from torch import nn

from monai_surg import __version__
from monai_surg.data.catalogue import BACKGROUND
from monai_surg.files import atomic, save_tensors, write_json
from monai_surg.inference.runs.run import FORMAT_VERSION
from monai_surg.inference.spec import ModelSpec

_SCHEMA = "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json"
_INTENDED_USE = "Research only. This is not a medical device."


def save_run(
    folder: Path, network: nn.Module, network_config: Mapping[str, Any], spec: ModelSpec, training: Mapping[str, Any]
) -> None:
    """Write the shareable part of a run. The metadata comes last, and marks the run as finished.

    Args:
        network_config: the `_target_` and arguments that rebuild `network` without fetching weights.
        training: the record for the metadata and the model card. They hold no path and no patient's name.
    """
    weights = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    save_tensors(folder / "models" / "model.pt", weights)
    write_json(folder / "configs" / "inference.json", _inference_config(network_config))
    (folder / "LICENSE").write_text(distribution("monai-surg").read_text("licenses/LICENSE") or "", encoding="utf-8")
    with atomic(folder / "docs" / "README.md") as scratch:
        scratch.write_text(_model_card(network_config, spec, training), encoding="utf-8")
    write_json(folder / "configs" / "metadata.json", _metadata(spec, training))


def _inference_config(network_config: Mapping[str, Any]) -> dict[str, Any]:
    stock = "monai_surg.inference.stock"
    return {
        "bundle_root": {"_target_": f"{stock}.bundle_root"},
        "dataset_dir": "frames",
        "output_dir": "predictions",
        "device": {"_target_": "monai_surg.networks.choose_device", "name": "auto"},
        "network_def": dict(network_config),
        "dataset": {"_target_": f"{stock}.FrameFiles", "source": "@dataset_dir"},
        "inferer": {"_target_": f"{stock}.FrameInferer", "bundle_root": "@bundle_root"},
        "handlers": [
            {
                "_target_": "CheckpointLoader",
                "load_path": "$@bundle_root + '/models/model.pt'",
                "load_dict": {"model": "@network_def"},
                "map_location": "@device",
            },
            {"_target_": f"{stock}.MaskSaver", "output_dir": "@output_dir", "bundle_root": "@bundle_root"},
        ],
        "evaluator": {
            "_target_": f"{stock}.FrameEvaluator",
            "device": "@device",
            "dataset": "@dataset",
            "network": "@network_def",
            "inferer": "@inferer",
            "val_handlers": "@handlers",
        },
        "run": ["$@evaluator.run()"],
        "inference": "@run",
    }


def _metadata(spec: ModelSpec, training: Mapping[str, Any]) -> dict[str, Any]:
    def tensor(kind: str, channels: tuple[str, ...], value_range: list[int]) -> dict[str, Any]:
        return {
            "type": "image",
            "format": kind,
            "modality": "endoscopy",
            "num_channels": len(channels),
            "spatial_shape": spec.size,
            "dtype": "float32",
            "value_range": value_range,
            "is_patch_data": False,
            "channel_def": dict(enumerate(channels)),
        }

    return {
        "schema": _SCHEMA,
        "version": "1.0.0",
        "changelog": {"1.0.0": "Trained with monai-surg"},
        "monai_version": version("monai"),
        "pytorch_version": version("torch"),
        "numpy_version": version("numpy"),
        "required_packages_version": {"monai-surg": __version__},
        "name": "Laparoscopic anatomy segmentation",
        "task": "Segment anatomy in laparoscopic frames",
        "description": f"Finds {', '.join(spec.classes)} in the lit part of an RGB frame.",
        "authors": "Not stated",
        "copyright": "The terms of the training data and of any pretrained weights apply",
        "intended_use": _INTENDED_USE,
        "network_data_format": {
            "inputs": {"image": tensor("magnitude", ("red", "green", "blue"), [0, 1])},
            "outputs": {"pred": tensor("logits", (BACKGROUND, *spec.classes), [])},
        },
        "monai_surg": {"format_version": FORMAT_VERSION, "model": asdict(spec), "training": training},
    }


def _model_card(network_config: Mapping[str, Any], spec: ModelSpec, training: Mapping[str, Any]) -> str:
    entries = {
        "network": network_config["_target_"],
        "input": f"the lit part of an RGB frame, resized to {spec.size[1]}x{spec.size[0]}, in 0..1",
        **{f"mask value {value}": name for value, name in enumerate(spec.classes, 1)},
        **training.get("summary", {}),
    }
    lines = [
        "# Model card",
        "",
        _INTENDED_USE,
        "The weights carry the terms of the data that trained them; LICENSE covers the configs.",
        "",
        *(f"    {key}: {' '.join(str(value).split())}" for key, value in entries.items()),
        "",
        "Use it with `monai-surg predict RUN INPUT --out DIR`. To share it, leave out `private/`, which names files.",
    ]
    return "\n".join(lines) + "\n"
