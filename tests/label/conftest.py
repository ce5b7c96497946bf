import cv2
import numpy as np
import pytest
import torch

from monai_surg.data.synthetic import draw_scene
from monai_surg.label.sam import Masks
from monai_surg.label.store import Store

SIZE = (72, 128)


@pytest.fixture(scope="session")
def make_studies():
    """Fill a folder with drawn patients, whose made-up surname must stay private. Also gives each frame's truth."""

    def make(folder, patients=5, frames=4, seconds=0):
        studies, truth = Store(folder), {}
        studies.create()
        for patient in range(patients):
            for index in range(frames):
                name = f"Quenby{patient}__{index:06d}"
                frame, truth[name] = draw_scene(patient, seconds + 1.7 * index, SIZE)
                studies.add_frame(name, frame)
        return studies, truth

    return make


class ColourSam:
    """Stands in for SAM. Its masks are the pixels of the prompted hue, at four tolerances."""

    key, mask_size = "colours", 128

    def __init__(self, *_):
        self.encoded = 0

    def encode(self, picture):
        self.encoded += 1
        pixels = cv2.resize(picture.transpose(1, 2, 0), (128, 128)).astype(np.float32) + 1
        return [torch.from_numpy(pixels / pixels.sum(2, keepdims=True))]

    def place(self, embedding):
        return embedding

    def decode(self, embedding, shape, clicks, prior=None, box=()):
        hues = embedding[0].numpy()
        points = [click[:2] for click in clicks if click.positive] or [np.reshape(box, (2, 2)).mean(0)]
        wanted = [hues[int((y + 0.5) * 128 / shape[0]), int((x + 0.5) * 128 / shape[1])] for x, y in points]
        distance = np.min([np.abs(hues - hue).sum(2) for hue in wanted], 0)
        logits = [100 * (tolerance - distance) for tolerance in (0.07, 0.05, 0.08, 0.09)]
        return Masks(np.stack(logits).clip(-8, 8), np.float32([0.9, 0.8, 0.8, 0.7]))


@pytest.fixture(scope="module")
def colour_sam():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("monai_surg.label.sam.Sam", ColourSam)
        yield


@pytest.fixture(scope="session")
def tiny_sam(tmp_path_factory):
    """The folder of a real SAM 2 with few, random weights."""
    from transformers import Sam2Config, Sam2Model

    widths, folder = [8, 16, 32, 64], tmp_path_factory.mktemp("sam")
    backbone = {"model_type": "sam2_hiera_det_model", "hidden_size": 8, "embed_dim_per_stage": widths}
    backbone |= {"blocks_per_stage": [1] * 4, "num_attention_heads_per_stage": [1] * 4, "global_attention_blocks": []}
    vision = {"backbone_config": backbone, "backbone_channel_list": widths[::-1], "fpn_hidden_size": 32}
    config = Sam2Config(
        vision_config=vision | {"backbone_feature_sizes": [[32, 32], [16, 16], [8, 8]]},
        prompt_encoder_config={"hidden_size": 32, "image_size": 128},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 32, "num_attention_heads": 2},
        initializer_range=0.2,
    )
    torch.manual_seed(0)
    Sam2Model(config).save_pretrained(folder)
    return folder
