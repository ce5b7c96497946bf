"""Ways to run a network. A runtime maps (N, 3, h, w) uint8 to (N, classes + 1, h, w) float32 probabilities."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

Runtime = Callable[[np.ndarray], np.ndarray]


class TorchRuntime:
    """Run an eager network where its weights are, in evaluation mode, and leave its mode as it was."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        training = self.network.training
        self.network.eval()
        try:
            with torch.inference_mode():
                batch = torch.from_numpy(pixels).to(next(self.network.parameters()).device)
                logits = self.network(batch.contiguous(memory_format=torch.channels_last) / 255)
                return logits.float().contiguous().softmax(1).cpu().numpy()
        finally:
            self.network.train(training)
