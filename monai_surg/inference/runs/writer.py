"""Writing a trained model as a MONAI bundle."""

from collections.abc import Mapping, Sequence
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
_EXPORT_CARD = """
## Exported models

`models/model.onnx` and `models/model.ts` (TorchScript) take `image`: raw frames as float32 RGB in 0..1, (N, 3, H, W),
for any N, H and W. They find the field of view, crop, resize and normalise by themselves. Both return `pred`:
(N, classes + 1, H, W) probabilities, the background first. The ONNX model also returns `mask`, (N, H, W) uint8 with the
values above, and lists the classes in its metadata. A dark frame is all background, but neither withholds a frame that
is not surgery.
"""


def save_run(
    folder: Path,
    network: nn.Module,
    network_config: Mapping[str, Any],
    spec: ModelSpec,
    training: Mapping[str, Any],
    *,
    exported: bool = False,
) -> None:
    """Write the shareable part of a run. The metadata comes last, and marks the run as finished.

    Args:
        network_config: the `_target_` and arguments that rebuild `network` without fetching weights.
        training: the record for the metadata and the model card. It holds no path and no patient's name.
        exported: whether the folder holds the converted models too.
    """
    weights = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    save_tensors(folder / "models" / "model.pt", weights)
    write_json(folder / "configs" / "inference.json", _inference_config(network_config))
    (folder / "LICENSE").write_text(distribution("monai-surg").read_text("licenses/LICENSE") or "", encoding="utf-8")
    with atomic(folder / "docs" / "README.md") as scratch:
        scratch.write_text(_model_card(network_config, spec, training) + _EXPORT_CARD * exported, encoding="utf-8")
    write_json(folder / "configs" / "metadata.json", _metadata(spec, training, exported))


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


def _data_formats(spec: ModelSpec, exported: bool) -> dict[str, Any]:
    """What the models take and give. In an export, the main entry is that of model.onnx and model.ts."""

    def tensor(kind: str, channels: Sequence[str], shape: Sequence[int | str], values: list[int]) -> dict[str, Any]:
        return {
            "type": "image",
            "format": kind,
            "modality": "endoscopy",
            "num_channels": len(channels),
            "spatial_shape": shape,
            "dtype": "float32",
            "value_range": values,
            "is_patch_data": False,
            "channel_def": dict(enumerate(channels)),
        }

    names, rgb, any_size = (BACKGROUND, *spec.classes), ("red", "green", "blue"), ["*", "*"]
    bare = {
        "inputs": {"image": tensor("magnitude", rgb, spec.size, [0, 1])},
        "outputs": {"pred": tensor("logits", names, spec.size, [])},
    }
    if not exported:
        return {"network_data_format": bare}
    mask = {**tensor("labels", names, any_size, [0, len(spec.classes)]), "num_channels": 1, "dtype": "uint8"}
    converted = {
        "inputs": {"image": tensor("magnitude", rgb, any_size, [0, 1])},
        "outputs": {"pred": tensor("probabilities", names, any_size, [0, 1]), "mask": mask},
    }
    return {"network_data_format": converted, "state_dict_data_format": bare}


def _metadata(spec: ModelSpec, training: Mapping[str, Any], exported: bool) -> dict[str, Any]:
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
        "description": f"Finds {', '.join(spec.classes)} in the field of view of an RGB frame.",
        "authors": "Not stated",
        "copyright": "The terms of the training data and of any pretrained weights apply",
        "intended_use": _INTENDED_USE,
        **_data_formats(spec, exported),
        "monai_surg": {"format_version": FORMAT_VERSION, "model": asdict(spec), "training": training},
    }


def _model_card(network_config: Mapping[str, Any], spec: ModelSpec, training: Mapping[str, Any]) -> str:
    entries = {
        "network": network_config["_target_"],
        "input": f"the field of view of an RGB frame, resized to {spec.size[1]}x{spec.size[0]}, in 0..1",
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
