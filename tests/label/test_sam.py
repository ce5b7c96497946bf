import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import Sam2Model

from monai_surg.data.synthetic import draw_scene
from monai_surg.errors import UserError
from monai_surg.label.clicks import Clicker
from monai_surg.label.embeddings import Embeddings, Still
from monai_surg.label.sam import SMALL_MODEL, Click, Sam
from monai_surg.media.field_of_view import find_field


def test_the_masks_are_those_of_transformers_own_call(tiny_sam, monkeypatch):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: False)
    sam, (frame, _) = Sam(str(tiny_sam), "cpu"), draw_scene(1, 0, (128, 128))
    prior = np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32)
    masks = sam.decode(sam.encode(frame), (128, 128), [Click(30, 50, True), Click(90, 20, False)], prior)
    pixels = (frame.transpose(1, 2, 0) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    with torch.no_grad():
        theirs = Sam2Model.from_pretrained(tiny_sam, use_kernels=False)(
            torch.tensor(pixels).permute(2, 0, 1)[None].float(),
            torch.tensor([[[[30.0, 50.0], [90.0, 20.0]]]]),
            torch.tensor([[[1, 0]]]),
            input_masks=torch.from_numpy(prior)[None, None],
        )
    expected = theirs.pred_masks[0, 0].numpy()
    assert masks.logits.shape == (4, 32, 32) and np.abs(masks.logits[1:] - expected).max() < 0.001 * expected.std()


def test_a_failed_download_says_how_to_supply_the_weights(monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.snapshot_download", unreachable)
    embeddings = Embeddings()
    with pytest.raises(UserError, match=r"hf download .* --sam FOLDER.*brush and the polygon work"):
        embeddings.sam()
    assert not embeddings.ready


def test_missing_weights_are_never_replaced_by_random_ones(tiny_sam, tmp_path):
    (tmp_path / "config.json").write_bytes((tiny_sam / "config.json").read_bytes())
    save_file(dict(list(load_file(tiny_sam / "model.safetensors").items())[5:]), tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="weights are missing"):
        Sam(str(tmp_path))


def test_the_real_model_outlines_a_drawn_gallbladder():
    embeddings, (frame, truth) = Embeddings(SMALL_MODEL), draw_scene(2, 0, (360, 640))
    try:
        embeddings.sam()
    except UserError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip("SAM 2.1 cannot be downloaded")
    wanted, picture, empty = truth == 2, Still(frame, find_field(frame)), np.zeros_like(truth)
    left, top, width, height = cv2.boundingRect(wanted.view(np.uint8))
    clicked = Clicker(embeddings).click(picture, empty, 1, [Click(left + width // 2, top + height // 2, True)])
    boxed = Clicker(embeddings).box(picture, empty, 1, [left, top, left + width, top + height])
    for found in (clicked > 0, boxed > 0):
        assert (found & wanted).sum() / (found | wanted).sum() > 0.9
