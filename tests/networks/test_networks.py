import pytest
import timm
import torch
from torchvision.models.segmentation import fcn_resnet50

from monai_surg.engines import prepare_network
from monai_surg.errors import UserError
from monai_surg.networks import (
    EncoderDecoder,
    PyramidUNet,
    ResNetFCN,
    choose_device,
    freeze_early_layers,
    parameter_groups,
)

CPU = torch.device("cpu")


def test_the_image_enters_every_encoder_level_but_the_bottom():
    network = PyramidUNet()
    assert [block[0].in_channels for block in (*network.encoder, network.bottom)] == [3, 35, 67, 131, 256]


def test_the_unet_standardises_each_image_and_takes_odd_sizes():
    network, image = PyramidUNet(widths=(4, 4, 4)).eval(), torch.rand(1, 3, 21, 35)
    assert network(image).shape == (1, 2, 21, 35)
    torch.testing.assert_close(network(image * 0.5 + 0.2), network(image), atol=1e-3, rtol=0)


def test_the_fcn_equals_torchvisions():
    ours, theirs = ResNetFCN(backbone="resnet50").eval(), fcn_resnet50(weights_backbone=None, num_classes=2).eval()
    ours.encoder.load_state_dict(theirs.backbone.state_dict())
    ours.head.load_state_dict(theirs.classifier.state_dict())
    image = torch.rand(1, 3, 40, 64)
    torch.testing.assert_close(ours(image), theirs(ours.normalise(image))["out"])


@pytest.mark.parametrize("encoder", ["test_resnet", "test_convnext", "test_vit"])
def test_an_encoder_takes_its_weights_from_a_file(encoder, tmp_path):
    original = timm.create_model(encoder).state_dict()
    torch.save(original, tmp_path / "weights.pth")
    network = EncoderDecoder(encoder=encoder, out_channels=3, size=(64, 96))
    prepare_network(network, device=CPU, weights=tmp_path / "weights.pth")
    for name, tensor in network.encoder.state_dict().items():
        assert name == "pos_embed" or torch.equal(tensor, original[name])
    network(torch.rand(2, 3, 64, 96)).square().sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())  # or several GPUs would stall


def test_freezing_half_leaves_the_later_blocks_and_the_decoder():
    network = freeze_early_layers(EncoderDecoder(encoder="test_vit", out_channels=2, size=(32, 48)), 0.5)
    assert [block.norm1.weight.requires_grad for block in network.encoder.blocks] == [False] * 3 + [True] * 3
    assert network.head.weight.requires_grad
    assert not network.encoder.pos_embed.requires_grad


def test_a_shallow_transformer_is_the_first_blocks_of_the_whole_one(tmp_path):
    whole = timm.create_model("test_vit", img_size=(32, 48)).eval()
    torch.save(whole.state_dict(), tmp_path / "weights.pth")
    network = EncoderDecoder(encoder="test_vit", out_channels=2, size=(32, 48), depth=3)
    prepare_network(network, device=CPU, weights=tmp_path / "weights.pth")
    frame = torch.rand(1, 3, 32, 48)
    expected = whole.forward_intermediates(frame, [2], norm=True, intermediates_only=True)[0]
    torch.testing.assert_close(network.encoder.forward_features(frame)[:, 1:], expected.flatten(2).mT)


def test_a_shallow_beit_passes_over_the_position_tables_of_the_blocks_that_it_lacks(tmp_path):
    network = EncoderDecoder(encoder="beit_base_patch16_224", out_channels=2, size=(32, 32), depth=3)
    weights = {key: value + 1 for key, value in network.encoder.state_dict().items()}
    table = "attn.relative_position_bias_table"
    torch.save(weights | {f"blocks.3.{table}": weights[f"blocks.2.{table}"]}, tmp_path / "weights.pth")
    prepare_network(network, device=CPU, weights=tmp_path / "weights.pth")
    assert torch.equal(network.encoder.cls_token, weights["cls_token"])


@pytest.mark.parametrize(("encoder", "depth"), [("test_vit", 2), ("test_vit", 7), ("test_resnet", 3)])
def test_a_depth_that_does_not_fit_the_encoder_is_refused(encoder, depth):
    with pytest.raises(UserError, match=f"depth is {depth}"):
        EncoderDecoder(encoder=encoder, out_channels=2, size=(32, 32), depth=depth)


def test_weights_that_are_missing_or_do_not_fit_are_never_a_random_start(tmp_path, monkeypatch):
    def unreachable(*_):
        raise ConnectionError

    monkeypatch.setattr("monai_surg.networks.weights.hf_hub_download", unreachable)
    torch.save({"conv1.weight": torch.zeros(1)}, tmp_path / "other.pt")
    (tmp_path / "junk.pt").write_bytes(b"junk")
    network = ResNetFCN(backbone="resnet18")
    for weights, message in [
        ("nobody/nothing", "could not be downloaded.*none"),
        (tmp_path / "absent.pt", "does not exist"),
        (tmp_path / "other.pt", "do not fit"),
        (tmp_path / "junk.pt", "not a file of plain weights"),
    ]:
        with pytest.raises(UserError, match=message):
            prepare_network(network, device=CPU, weights=weights)


def test_fine_tuning_keeps_known_classes_under_their_new_values(trained_run):
    earlier = trained_run.network()
    network = PyramidUNet(out_channels=3, widths=trained_run.network_config["widths"])
    prepare_network(network, device=CPU, init=trained_run.folder, classes=["fat", "Liver"])
    assert torch.equal(network.head.weight[[0, 2]], earlier.head.weight)
    assert torch.equal(network.bottom[0].weight, earlier.bottom[0].weight)
    with pytest.raises(UserError, match="another network"):
        prepare_network(PyramidUNet(widths=(2, 2)), device=CPU, init=trained_run.folder)


def test_an_unknown_device_or_encoder_is_named():
    with pytest.raises(UserError, match="'gpu' cannot be used"):
        choose_device("gpu")
    with pytest.raises(UserError, match="Did you mean 'resnet18'"):
        EncoderDecoder(encoder="resnett18", out_channels=2, size=(32, 32))


def test_the_second_view_is_averaged_in_for_whole_frames_in_evaluation_only():
    arguments = {"encoder": "test_vit", "out_channels": 3, "size": (48, 64)}
    plain, mirrored = EncoderDecoder(**arguments).eval(), EncoderDecoder(**arguments, second_view=(48, 64)).eval()
    mirrored.load_state_dict(plain.state_dict())
    frame = torch.rand(2, 3, 48, 64)
    torch.testing.assert_close(mirrored(frame), (plain(frame) + plain(frame.flip(3)).flip(3)) / 2)
    assert torch.equal(mirrored(frame[..., :32]), plain(frame[..., :32]))
    assert torch.equal(mirrored.train()(frame), plain.train()(frame))


def test_a_pyramid_transformer_of_one_size_is_built_for_the_frames():
    network = EncoderDecoder(encoder="swin_tiny_patch4_window7_224", out_channels=2, size=(64, 96)).eval()
    assert network(torch.rand(1, 3, 64, 96)).shape == (1, 2, 64, 96)


@pytest.mark.parametrize(("side", "low_precision", "fused"), [(64, True, False), (64, False, True), (528, True, True)])
def test_attention_is_unfused_only_for_a_few_tokens_in_bfloat16(side, low_precision, fused):
    network = EncoderDecoder(encoder="test_vit", out_channels=2, size=(side, side), depth=3).eval()
    frame = torch.rand(1, 3, side, side)
    with torch.profiler.profile() as profile, torch.autocast("cpu", torch.bfloat16, enabled=low_precision):
        logits = network(frame)
    assert any("scaled_dot_product" in event.name for event in profile.events()) == fused
    torch.testing.assert_close(logits.float(), network(frame), atol=0.05, rtol=0)


def test_each_block_learns_more_slowly_than_the_next():
    network = EncoderDecoder(encoder="test_vit", out_channels=2, size=(32, 48))
    groups = parameter_groups(network, encoder_rate=64, layer_decay=0.5)
    rates = {parameter: group.get("lr") for group in groups for parameter in group["params"]}
    encoder = network.encoder
    assert [rates[block.attn.qkv.weight] for block in encoder.blocks] == [2, 4, 8, 16, 32, 64]
    assert [rates[each] for each in (encoder.pos_embed, encoder.norm.weight, network.head.weight)] == [1, 64, None]
    assert sum(len(group["params"]) for group in groups) == len(list(network.parameters()))
