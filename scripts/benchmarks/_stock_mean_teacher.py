"""The peer of the training benchmark: the mean teacher from stock MONAI parts, as the fast-training guide advises.

That is a CacheDataset on the device without copies, a ThreadDataLoader, no metadata tracking, a plain loop, and AMP on
a GPU. The network, the batch, the input size and the method are those of the bundle.
"""

import copy
import itertools
import time
from pathlib import Path

import torch
from monai import transforms
from monai.data import CacheDataset, ThreadDataLoader, set_track_meta
from monai.losses import DiceLoss
from monai.networks.layers import AffineTransform

from monai_surg.data import select_data
from monai_surg.networks import PyramidUNet, choose_device

_FRAMES = 64


def step_times(data: Path, size: list[int], widths: list[int], batch_size: int, steps: int, amp: bool) -> list[float]:
    """Train for `steps`, and return the time at which each ended."""
    device, half = choose_device(), batch_size // 2
    records = select_data(data, classes="liver").labelled[:_FRAMES]
    keys = ["image", "label", "valid"]
    pipeline = transforms.Compose(
        [
            transforms.LoadImaged(keys[:2], ensure_channel_first=True, reverse_indexing=False),
            transforms.CropForegroundd(keys[:2], "image", select_fn=lambda image: image > 20),
            transforms.CopyItemsd("label", names="valid"),
            transforms.Lambdad(keys, [lambda x: x / 255, lambda x: (x == 2).float(), lambda x: (x != 255).float()]),
            transforms.Resized(keys, size, mode=["bilinear", "nearest", "nearest"]),
            transforms.EnsureTyped(keys, device=device, track_meta=False),
            transforms.RandScaleIntensityd("image", 0.2, prob=1),
            transforms.RandShiftIntensityd("image", 0.1, prob=1),
            transforms.RandAffined(
                keys,
                size,
                prob=1,
                rotate_range=0.17,
                scale_range=(0.1, 0.1),
                translate_range=[side / 10 for side in size],
                padding_mode="zeros",
                cache_grid=True,
                device=device,
            ),
        ]
    )
    items = [{"image": record.image, "label": record.mask.path} for record in records]
    dataset = CacheDataset(items, pipeline, copy_cache=False, progress=False)
    set_track_meta(False)
    loader = ThreadDataLoader(dataset, batch_size=batch_size, shuffle=True, drop_last=True, num_workers=0)

    student = PyramidUNet(widths=widths).to(device)
    teacher = copy.deepcopy(student).eval()
    optimizer = torch.optim.Adam(student.parameters(), 1e-4, weight_decay=1e-5)
    scaler = torch.amp.GradScaler(device.type, enabled=amp)
    dice, warp = DiceLoss(), AffineTransform(normalized=True, reverse_indexing=False)
    times = []
    for batch in itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), steps):
        image, label, valid = (batch[key] for key in keys)
        theta = torch.eye(2, 3, device=device) + 0.2 * (torch.rand(batch_size, 2, 3, device=device) - 0.5)
        with torch.autocast(device.type, enabled=amp):
            probabilities = student(image).softmax(1)
            with torch.no_grad():
                target = teacher(warp(image, theta)).softmax(1)
            truth, counted = torch.cat([1 - label, label], 1) * valid, warp(valid, theta)
            loss = dice((probabilities * valid)[:half], truth[:half])
            loss = loss + 0.1 * dice(warp(probabilities, theta) * counted, target * counted)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        with torch.no_grad():
            for own, other in zip(teacher.state_dict().values(), student.state_dict().values(), strict=True):
                own.copy_(0.99 * own + 0.01 * other if own.is_floating_point() else other)
        loss.item()
        times.append(time.perf_counter())
    return times
