"""Run under torchrun by test_torchrun.py: trains each bundle, and saves what every process ends with."""

import json
import os
import sys
from pathlib import Path

import torch

from monai_surg.engines import StepTrainer, train


def train_with_frozen_batch_norm(settings):
    """Batch norm is the one part of a step that depends on how a batch is divided."""
    original = torch.nn.BatchNorm2d.train
    torch.nn.BatchNorm2d.train = lambda self, mode=True: original(self, False)
    try:
        return train(**settings)
    finally:
        torch.nn.BatchNorm2d.train = original


def main():
    frozen, *others = json.loads(sys.argv[1])
    train_with_frozen_batch_norm(frozen)
    run, ended = StepTrainer.run, []
    StepTrainer.run = lambda self: (run(self), ended.append(self))
    for settings in others:
        train(**settings)
        networks = {name: network.state_dict() for name, network in ended[-1].networks.items()}
        torch.save(networks, Path(f"{settings['output_dir']}.rank{os.environ['RANK']}"))


if __name__ == "__main__":
    main()
