"""Models whose answers are known without training."""

import numpy as np
import torch

from monai_surg.inference import ModelSpec, Predictor
from monai_surg.inference.runs.writer import save_run
from monai_surg.networks import PyramidUNet


def red_finder(size=(24, 40), classes=("liver",), **spec):
    """A predictor whose probability is the red level over 255."""

    def runtime(pixels):
        red = pixels[:, :1].astype(np.float32) / 255
        return np.concatenate([1 - red, red], 1)

    return Predictor(runtime, ModelSpec(classes, size, **spec), workers=2)


def red_patch(size=(48, 80), left=10):
    """An (H, W, 3) blue-grey frame with a red patch at rows 12 to 35 that is 30 columns wide."""
    frame = np.full((*size, 3), (30, 90, 120), np.uint8)
    frame[12:36, left : left + 30] = (225, 40, 40)
    return frame


def random_run(folder, kind=PyramidUNet, size=(32, 48), /, seed=0, **arguments):
    """A run of three outputs with random weights."""
    torch.manual_seed(seed)
    arguments = {"out_channels": 3, **(arguments or {"widths": [4, 8]})}
    network = kind(**arguments)
    with torch.no_grad():
        for _ in range(20):  # batch norm learns its statistics
            network(torch.rand(2, 3, *size))
    config = {"_target_": f"{kind.__module__}.{kind.__name__}", **arguments}
    save_run(folder, network, config, ModelSpec(("liver", "fat"), size), {})
    return folder
