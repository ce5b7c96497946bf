"""The published files are not fetched. These have their layouts, with small random tensors."""

import argparse

import pytest
import timm
import torch
from torchvision.models.convnext import CNBlockConfig, ConvNeXt

from monai_surg.data import select_data
from monai_surg.engines import Recipe, prepare_network
from monai_surg.networks import EncoderDecoder
from monai_surg.networks.foundation import FOUNDATION_MODELS
from monai_surg.networks.weights import load_encoder, read_weights

CPU = torch.device("cpu")


def randomised(network):
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    return network.eval()


def test_lemonfms_torchvision_teacher_gives_the_same_features_in_timm(tmp_path):
    blocks = [CNBlockConfig(8, 16, 1), CNBlockConfig(16, 24, 2), CNBlockConfig(24, 32, 1), CNBlockConfig(32, None, 1)]
    theirs = randomised(ConvNeXt(blocks))
    teacher = {f"backbone.{key}": value for key, value in theirs.state_dict().items() if "classifier.2" not in key}
    checkpoint = {"student": {}, "teacher": teacher | {"head.mlp.0.weight": torch.zeros(4, 32)}, "epoch": 60}
    torch.save(checkpoint | {"args": argparse.Namespace(arch="convnext_large")}, tmp_path / "lemonfm.pth")
    ours = timm.create_model("convnext_large", depths=(1, 2, 1, 1), dims=(8, 16, 24, 32), num_classes=0).eval()
    load_encoder(ours, read_weights(tmp_path / "lemonfm.pth"), "lemonfm")
    image = torch.rand(1, 3, 64, 96)
    torch.testing.assert_close(ours.forward_features(image), theirs.features(image))


def test_surgenets_dinov2_loads_as_its_authors_load_it_without_the_registers(tmp_path):
    theirs = randomised(timm.create_model("vit_small_patch14_dinov2", img_size=336, depth=3))
    extra = {"mask_token": torch.ones(1, 384), "register_tokens": torch.ones(1, 4, 384)}
    torch.save(theirs.state_dict() | extra, tmp_path / "surgenet.pth")
    image = torch.rand(1, 3, 336, 336)
    for size in ((336, 336), (168, 266)):
        network = EncoderDecoder(encoder="vit_small_patch14_dinov2", out_channels=2, size=size, depth=3)
        encoder = prepare_network(network, device=CPU, weights=tmp_path / "surgenet.pth").encoder
        if size == (336, 336):
            torch.testing.assert_close(
                encoder.forward_features(image), theirs.forward_features(image), atol=1e-4, rtol=0
            )
    grid = theirs.pos_embed[:, 1:].mT.unflatten(2, (24, 24))
    resized = torch.nn.functional.interpolate(grid, (12, 19), mode="bicubic", antialias=True)
    torch.testing.assert_close(encoder.pos_embed[:, 1:], resized.flatten(2).mT)


def test_endovit_is_fetched_by_name_and_gets_its_own_input_statistics(dataset, tmp_path, monkeypatch):
    theirs = randomised(timm.create_model("vit_base_patch16_224", depth=3, num_classes=0))
    decoder = {"mask_token": torch.ones(1, 1, 512), "decoder_pos_embed": torch.ones(1, 197, 512)}
    torch.save({"model": theirs.state_dict() | decoder, "args": argparse.Namespace()}, tmp_path / "pytorch_model.bin")
    files = {("egeozsoy/EndoViT", "pytorch_model.bin"): tmp_path / "pytorch_model.bin"}
    monkeypatch.setattr("monai_surg.networks.weights.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("monai_surg.networks.weights.hf_hub_download", lambda *name: files[name])
    recipe = Recipe(select_data(dataset), CPU, encoder="EndoViT", max_steps=99)
    network = EncoderDecoder(encoder=recipe.encoder, out_channels=2, size=recipe.size, depth=3)
    prepare_network(network, device=CPU, weights=recipe.weights, input_statistics=recipe.input_statistics)
    assert torch.equal(network.encoder.blocks[2].mlp.fc1.weight, theirs.blocks[2].mlp.fc1.weight)
    assert network.state_dict()["normalise.mean"].flatten().tolist() == pytest.approx([0.3464, 0.2280, 0.2228])


@pytest.mark.parametrize("name", FOUNDATION_MODELS)
def test_each_name_is_an_encoder_whose_weights_a_local_file_can_replace(dataset, name):
    recipe = Recipe(select_data(dataset), CPU, encoder=name, weights="copy.pth", max_steps=99)
    assert timm.get_pretrained_cfg(recipe.encoder).mean == (0.485, 0.456, 0.406)
    assert recipe.weights == "copy.pth"
