"""A page of frames with their masks drawn, for seeing at a glance whether they were read the right way."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from monai_surg.data.catalogue import Catalogue, Record
from monai_surg.data.frames import read_view
from monai_surg.data.masks import read_labels
from monai_surg.data.patients.splits import by_patient, shuffled
from monai_surg.errors import collecting
from monai_surg.files import atomic
from monai_surg.media.drawing import PALETTE, draw_mask

_TILES, _COLUMNS = 24, 4
_WIDTH, _HEIGHT, _LINE, _GAP = 400, 226, 22, 6


def write_contact_sheet(
    path: Path, catalogue: Catalogue, classes: Sequence[str], pixels: Mapping[str, Mapping[str, int]]
) -> int:
    """Draw a frame of every class and of as many patients as fit. Return the number of frames drawn."""
    tiles = []
    for record in _choose([record for record in catalogue.records if record.name in pixels], classes, pixels):
        with collecting([]):  # the checks have already reported a frame that cannot be drawn
            tiles.append((record, _tile(record, classes)))
    if not tiles:
        return 0
    top = -(-len(classes) // _COLUMNS) * _LINE + 2 * _GAP
    across, down = _WIDTH + _GAP, _HEIGHT + _LINE + _GAP
    sheet = Image.new("RGB", (_COLUMNS * across + _GAP, top + -(-len(tiles) // _COLUMNS) * down), (24, 24, 24))
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for number, name in enumerate(classes):
        x, y = _GAP + number % _COLUMNS * across, _GAP + number // _COLUMNS * _LINE
        pen.rectangle((x, y + 3, x + 15, y + 18), fill=tuple(PALETTE[number + 1].tolist()))
        pen.text((x + _LINE, y + 3), name[:40], font=font)
    for number, (record, tile) in enumerate(tiles):
        x, y = _GAP + number % _COLUMNS * across, top + number // _COLUMNS * down
        sheet.paste(tile, (x + (_WIDTH - tile.width) // 2, y + (_HEIGHT - tile.height) // 2))
        pen.text((x, y + _HEIGHT + 3), f"{record.split}: {record.name[-42:]}", font=font)
    with atomic(path, durable=False) as scratch:
        sheet.save(scratch, quality=90, compress_level=1)
    return len(tiles)


def _choose(records: list[Record], classes: Sequence[str], pixels: Mapping[str, Mapping[str, int]]) -> list[Record]:
    named = {record.name: record for record in records}
    largest = [max(named, key=lambda name: pixels[name].get(wanted, 0)) for wanted in classes[:_TILES] if named]
    patients = by_patient(records)
    turns = zip_longest(*(shuffled((r.name for r in patients[p]), 0)[:_TILES] for p in shuffled(patients, 0)[:_TILES]))
    chosen = set(list(dict.fromkeys([*largest, *(name for turn in turns for name in turn if name)]))[:_TILES])
    return [record for record in records if record.name in chosen]


def _tile(record: Record, classes: Sequence[str]) -> Image.Image:
    assert record.mask
    frame, field = read_view(record)
    _, height, width = frame.shape
    labels = read_labels(record.mask, classes, (height, width))
    scale = min(_WIDTH / width, _HEIGHT / height)
    size = (max(round(width * scale), 1), max(round(height * scale), 1))
    small = cv2.resize(np.ascontiguousarray(frame.transpose(1, 2, 0)), size, interpolation=cv2.INTER_AREA)
    edge = cv2.morphologyEx(field.mask(size[::-1]).astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    small[edge > 0] = 200  # the field of view
    drawn = draw_mask(
        small.transpose(2, 0, 1), cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT), fill=True
    )
    return Image.fromarray(drawn.transpose(1, 2, 0))
