import json
import os
from pathlib import Path

import pytest
import torch

from monai_surg.errors import UserError
from monai_surg.inference import load_predictor, open_run
from monai_surg.inference.runs.network_config import build_network
from tests.toy_models import random_run

UNET = "monai_surg.networks.PyramidUNet"


class Mine(torch.nn.Conv2d):
    def __init__(self, out_channels, side):
        super().__init__(3, out_channels, side)


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize(
    "config",
    [
        {"_target_": "os.mkdir", "path": "ran"},
        {"_target_": "monai_surg.networks.choose_device"},
        {"_target_": "monai_surg.networks.weights.torch.load", "f": "ran"},
        {"_target_": "monai_surg.networks.weights.Path"},
        {"_target_": UNET, "widths": "$__import__('os').mkdir('ran')"},
        {"_target_": UNET, "widths": [{"_target_": "os.mkdir", "name": "ran"}]},
        {"_target_": UNET, "widths": "%other.json#widths"},
        {"_target_": "monai_surg.networks.EncoderDecoder", "encoder": "local-dir:ran"},
        {"_target_": "monai.networks.nets.FlexibleUNet", "pretrained": True},
    ],
)
def test_a_config_that_could_run_or_fetch_is_refused(tmp_path, monkeypatch, config):
    run = random_run(tmp_path / "run")
    edit(run / "configs/inference.json", lambda content: content.update(network_def=config))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="--trust"):
        load_predictor(run)
    assert not (tmp_path / "ran").exists()


def test_a_library_network_is_built_without_its_default_download(monkeypatch):
    from monai.networks.nets import efficientnet

    monkeypatch.setattr(efficientnet, "_load_state_dict", lambda *_: pytest.fail("it asked for weights"))
    config = {"_target_": "monai.networks.nets.EfficientNetBN", "model_name": "efficientnet-b0"}
    assert isinstance(build_network(config, Path(), trust=False), efficientnet.EfficientNetBN)


def test_trust_allows_a_class_of_ones_own_and_is_not_remembered(tmp_path):
    run = random_run(tmp_path, Mine, side=1)
    assert load_predictor(run, trust=True).runtime.name == "torch"
    with pytest.raises(UserError, match="--trust"):
        load_predictor(run)


class Payload:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (self.folder,)


@pytest.mark.parametrize("kind", ["pickle", "nested", "junk", "empty"])
def test_anything_but_the_networks_weights_is_refused(tmp_path, kind):
    weights = random_run(tmp_path) / "models/model.pt"
    if kind in ("junk", "empty"):
        weights.write_bytes(b"junk" * (kind == "junk"))
    else:
        torch.save(Payload(str(tmp_path / "ran")) if kind == "pickle" else {"model": torch.load(weights)}, weights)
    with pytest.raises(UserError, match="does not hold the weights"):
        load_predictor(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("metadata", lambda content: content["monai_surg"].update(format_version=99), "newer"),
        ("metadata", lambda content: content["monai_surg"].pop("model"), "does not describe"),
        ("metadata", lambda content: content.pop("monai_surg"), "not a finished run"),
        ("inference", lambda content: content.pop("network_def"), "no network_def"),
        ("inference", lambda content: content["network_def"].update(depth=3), "cannot build"),
    ],
)
def test_a_broken_description_is_named(tmp_path, file, change, message):
    edit(random_run(tmp_path) / f"configs/{file}.json", change)
    with pytest.raises(UserError, match=message):
        open_run(tmp_path).network()
