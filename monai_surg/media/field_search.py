"""Finding the camera's picture in one frame: a rectangle on the recorder's canvas, and the scope's circle in it.

1. The surround's colours are the commonest ones along the frame's rim.
2. What differs from them, less text and lines, is picture. Its largest block gives the rectangle.
3. A circle is fitted to the first edge that each row meets, by RANSAC, as in Budd et al., "Rapid and robust
   endoscopic content area estimation".

No step branches on the pixels, and `xp` is `numpy` or `torch`, so that an export traces this very code.
"""

from typing import Any, NamedTuple

import numpy as np

Array = Any
GRID = (108, 192)
"""The rows and columns of pixels that are read, whatever the frame's size."""
NO_CIRCLE = 1e6
"""The radius given for a picture without a circle."""

_BLACK = 32  # limited-range video that was saved as full range has its black near 16 to 24
_TOLERANCE = 6.0  # levels by which compression moves a flat colour
_STROKE = 7  # cells: text and lines are thinner than this, and a picture is thicker
_EMPTY = 0.06  # of the fullest row or column
_LEAST_AREA = 0.08  # of the frame
# RANSAC's draws from 48 points that are spread along the boundary: one from each third.
_TRIPLES = np.random.default_rng(0).integers(0, 16, (3, 128)) + np.array([[0], [16], [32]])


class Search(NamedTuple):
    """What one frame shows of its field of view, in pixels.

    Args:
        box: top, left, bottom and right.
        circle: the centre's y and x, and the radius.
        sure: whether enough of the boundary was seen. A dark frame hides it.
        lit: on the `GRID`, where the frame clearly shows picture.
        solid: on the `GRID`, where it shows anything but its surround's colours and writing on them.
        tissue: the share of the picture that is reddish.
    """

    box: list[Array]
    circle: list[Array]
    sure: Array
    lit: Array
    solid: Array
    tissue: Array


class _Colour(NamedTuple):
    """A colour of the surround, how far its noise reaches, and its share of the rim."""

    rgb: Array
    noise: Array
    share: Array


def locate(frame: Array, xp: Any = np) -> Array:
    """Return top, left, bottom, right, centre y, centre x, radius and sure, for a (3, H, W) frame in 0..255."""
    found = search(frame, xp)
    return xp.stack([*found.box, *found.circle, _float(found.sure)])


def search(frame: Array, xp: Any = np) -> Search:
    """Find the field of view of a (3, H, W) frame in 0..255. Where nothing surrounds it, it is the whole frame."""
    zero = xp.zeros((), dtype=xp.float32)
    size = [zero + frame.shape[1], zero + frame.shape[2]]
    cell = [size[0] / GRID[0], size[1] / GRID[1]]
    ys, xs = (_centres(xp, count) * step for count, step in zip(GRID, cell, strict=True))
    rgb = _read(xp, frame, ys, xs, size)
    smooth = _window_sum(xp, rgb, 3) / 9
    reddish = smooth[0] > xp.maximum(1.15 * smooth[1], 0.9 * smooth[2])
    in_colour = _float(reddish).mean() > 0.08  # in a monochrome picture, tissue is as grey as any canvas
    colours = _rim_colours(xp, rgb, smooth, [zero, zero, zero + GRID[0], zero + GRID[1]], 3, in_colour)
    contrast = _contrast(xp, rgb, colours)
    differs = _float(contrast > _TOLERANCE)
    solid = _float(_window_sum(xp, _float(_window_sum(xp, differs, _STROKE) > 0.87 * _STROKE**2), _STROKE) > 0)
    picture = differs * solid
    tissue = picture * _float(reddish | ~in_colour)
    sides, limits, straight, at_edge = _rectangle(xp, frame, size, cell, colours, picture, tissue)

    cells = [sides[side] / cell[side % 2] for side in range(4)]
    inside = _between(ys, sides[0], sides[2])[:, None] * _between(xs, sides[1], sides[3])
    corners = _rim_colours(xp, rgb, smooth, cells, 0, in_colour)  # a canvas may hold a black-bordered picture
    contrast = xp.minimum(contrast, _contrast(xp, rgb, corners)) * solid * inside
    (y, x, radius), is_round, surely_round = _fit_circle(xp, contrast, ys, cell, sides, limits)
    cut = [
        *map(xp.maximum, (y - radius, x - radius), limits[:2], strict=True),
        *map(xp.minimum, (y + radius, x + radius), limits[2:], strict=True),
    ]
    filled, box = _float(contrast > _TOLERANCE), []
    for side, lit in enumerate(_bounds(xp, filled)):
        bordered = (filled.sum() > 0) & (abs(lit - cells[side]) > 2)
        box.append(xp.where(is_round, cut[side], xp.where(bordered, lit * cell[side % 2], sides[side])))

    # A thing in front of a plain backdrop is no picture on a canvas, and nor is a flat patch or a glint in the dark.
    shown = picture * inside
    area = (box[2] - box[0]).clip(0, None) * (box[3] - box[1]).clip(0, None)
    on_black = sum(colour.share * (xp.amax(colour.rgb) > _BLACK) for colour in colours[1:]) <= colours[0].share
    framed = xp.amin(straight + at_edge) > 0
    on_a_canvas = (is_round | framed | (straight.sum() >= 2)) & _varied_or_unlit(xp, smooth, shown)
    found = (area > _LEAST_AREA * size[0] * size[1]) & (shown.sum() > 0) & (on_black | on_a_canvas)
    return Search(
        [xp.floor(xp.where(found, side, edge) + 0.5) for side, edge in zip(box, [zero, zero, *size], strict=True)],
        [y, x, xp.where(found & is_round, radius, zero + NO_CIRCLE)],
        found & ((is_round & surely_round) | (~is_round & framed)),
        contrast > 3 * _TOLERANCE,
        solid > 0,
        (shown * _float(reddish)).sum() / (shown.sum() + 1),
    )


def _rectangle(
    xp: Any, frame: Array, size: list[Array], cell: list[Array], colours: list[_Colour], picture: Array, tissue: Array
) -> tuple[list[Array], list[Array], Array, Array]:
    """Find the top, left, bottom and right of the picture, in pixels.

    Returns:
        The sides of what can be seen; how far a circle may reach, which is to a straight side or else to the frame's
        edge; which sides are clearly straight; and which lie at that edge.
    """
    block, bounds = _largest_block(xp, picture, tissue), _bounds(xp, tissue)
    reach = [*map(xp.minimum, bounds[:2], block[:2], strict=True), *map(xp.maximum, bounds[2:], block[2:], strict=True)]
    sides, limits, clear, at_edge = [], [], [], []
    for side in range(4):
        axis, edge = side % 2, size[side % 2] * (side // 2)
        position, straight, sharp = _examine_side(xp, frame, size, cell, block, side, colours)
        # A side that fades out is dark tissue, and more of the picture may lie beyond it.
        rough = xp.where(sharp >= 0.1, block[side], reach[side]) * cell[axis]
        sides.append(xp.where(straight >= 0.15, position, rough))
        limits.append(xp.where(straight >= 0.15, position, edge))
        clear.append(_float(straight >= 0.4))
        at_edge.append(_float(abs(sides[side] - edge) < cell[axis]))
    return sides, limits, xp.stack(clear), xp.stack(at_edge)


def _varied_or_unlit(xp: Any, rgb: Array, where: Array) -> Array:
    """Whether some cells could be a camera's picture: they differ among themselves, or are all black."""
    mean = (rgb * where).sum((1, 2)) / (where.sum() + 1)
    spread = (abs(rgb - mean[:, None, None]) * where).sum() / (3 * where.sum() + 1)
    return (spread > _TOLERANCE) | (xp.amax(mean) <= _BLACK)


def _rim_colours(xp: Any, rgb: Array, smooth: Array, box: list[Array], others: int, in_colour: Array) -> list[_Colour]:
    """The black just inside a box of cells, and the commonest `others` that are flat. One not found matches nothing."""
    steps = _centres(xp, 40) / 40
    top, left, bottom, right = box[0] + 1.5, box[1] + 1.5, box[2] - 1.5, box[3] - 1.5
    rows = xp.concat([top + 0 * steps, bottom + 0 * steps, *[top + (bottom - top) * steps] * 2])
    columns = xp.concat([*[left + (right - left) * steps] * 2, left + 0 * steps, right + 0 * steps])
    places = _index(rows.clip(0, GRID[0] - 1)) * GRID[1] + _index(columns.clip(0, GRID[1] - 1))
    raw, even = rgb.reshape(3, -1)[:, places], smooth.reshape(3, -1)[:, places]
    apart = _largest(xp, [abs(channel[:, None] - channel) for channel in (even[0], even[1], even[2])])
    alike, brightness = (1 - apart / (1.5 * _TOLERANCE)).clip(0, None), _largest(xp, even)
    free = 0 * brightness + 1
    colours: list[_Colour] = []
    for _ in range(1 + others):
        # Dark tissue can be commoner on the rim than the black of four small corners, so the darker is preferred.
        preference = free if colours else xp.exp(-brightness / 5)
        best = ((alike @ free) * preference).argmax()
        members = _float(alike[best] > 0) * free
        total = members.sum() + 1e-3
        colour = (even * members).sum(1) / total
        spread, drift = ((abs(v - colour[:, None]).clip(0, 30) * members).sum() / (3 * total) for v in (raw, even))
        share = total / len(places)
        if colours:  # averaging removes most of a canvas's noise, and little of the shading of tissue
            plain = in_colour & (colour[0] < 1.1 * colour[1]) & ((drift < 0.5 * spread) | (share > 0.3))
            flat = _float(_largest(xp, abs(raw - even[:, best][:, None])) <= 1).sum() > 0.7 * total
            real = (share > 0.1) & (plain | flat) & (spread < 13)  # lines of text are not noise
        else:
            real = xp.amax(colour) <= _BLACK
        noise = 3.5 * (spread - drift).clip(0, None)  # about twice its standard deviation
        colours.append(_Colour(xp.where(real, colour, colour + 1000), noise, share * real))
        free = free * (1 - members) if len(colours) > 1 else free
    return colours


def _contrast(xp: Any, rgb: Array, colours: list[_Colour]) -> Array:
    """How far each of (3, h, w) pixels is from the nearest of `colours`, beyond that colour's noise."""
    nearest = rgb[0] * 0 + 255
    for colour in colours:
        nearest = xp.minimum(nearest, _largest(xp, abs(rgb - colour.rgb[:, None, None])) - colour.noise)
    return nearest.clip(0, None)


def _largest_block(xp: Any, picture: Array, tissue: Array) -> list[Array]:
    """The cells around the most tissue, up to the first empty row or column. Insets and panels lie beyond one."""
    coarse = (picture + 2 * tissue).reshape(GRID[0] // 6, 6, GRID[1] // 6, 6).sum(3).sum(1)
    best = _float(_window_sum(xp, _window_sum(xp, coarse, 5), 5).reshape(-1).argmax())
    row = xp.floor((best + 0.5) / (GRID[1] // 6))
    y, x = 6 * row + 3, 6 * (best - row * (GRID[1] // 6)) + 3
    rows, columns = _centres(xp, GRID[0]), _centres(xp, GRID[1])
    top, bottom = _run(xp, (picture * _between(columns, x - 18, x + 18)).sum(1), y)
    left, right = _run(xp, (picture * _between(rows, top, bottom)[:, None]).sum(0), x)
    top, bottom = _run(xp, (picture * _between(columns, left, right)).sum(1), y)
    return [top, left, bottom, right]


def _run(xp: Any, counts: Array, start: Array) -> tuple[Array, Array]:
    """The ends of the run of filled lines that holds `start`."""
    places, empty = _centres(xp, len(counts)), counts < _EMPTY * xp.amax(counts)
    before = xp.where(empty & (places < start), places + 0.5, 0 * places)
    after = xp.where(empty & (places > start), places - 0.5, 0 * places + len(counts))
    return xp.amax(before), xp.amin(after)


def _bounds(xp: Any, cells: Array) -> list[Array]:
    """The top, left, bottom and right of all the filled rows and columns."""
    starts, ends = [], []
    for counts in (cells.sum(1), cells.sum(0)):
        places, filled = _centres(xp, len(counts)), counts > _EMPTY * xp.amax(counts)
        starts.append(xp.amin(xp.where(filled, places - 0.5, 0 * places + len(counts))))
        ends.append(xp.amax(xp.where(filled, places + 0.5, 0 * places)))
    return starts + ends


def _examine_side(
    xp: Any, frame: Array, size: list[Array], cell: list[Array], block: list[Array], side: int, colours: list[_Colour]
) -> tuple[Array, Array, Array]:
    """Read the pixels across one side of a block of cells.

    Returns:
        The pixel at which the picture begins, the share of the side that steps up just there, and the share that
        steps up anywhere near.
    """
    axis, inward = side % 2, 1 - 2 * (side // 2)
    first, last = block[1 - axis], block[3 - axis]
    along = (first + (last - first) * _centres(xp, 48) / 48) * cell[1 - axis]
    stride = xp.ceil(cell[axis] / 5)
    across = xp.floor(block[side] * cell[axis]) + inward * stride * (_centres(xp, 22) - 11)
    contrast = _contrast(xp, _read(xp, frame, *((along, across) if axis else (across, along)), size), colours)
    contrast = contrast if axis else contrast.T
    rises = (contrast[:, 3:] > 1.5 * _TOLERANCE) & (contrast[:, 3:] > 3 * contrast[:, :-3] + _TOLERANCE)
    level = contrast.clip(0, 8 * _TOLERANCE).sum(0)
    best = (level[2:-1] - level[1:-2]).argmax()
    position = across[best + 2] - inward * stride / 2
    return position, _float(rises).mean(0)[best], xp.amax(_float(rises), 1).mean()


def _fit_circle(
    xp: Any, contrast: Array, ys: Array, cell: list[Array], sides: list[Array], limits: list[Array]
) -> tuple[list[Array], Array, Array]:
    """Fit the first edge on the left and right of each row. Return the circle, whether it is real, and if sure."""
    rays = xp.concat([contrast, xp.flip(contrast, (1,))])
    rays = xp.concat([0 * rays[:, :2], rays], 1)
    steps, depths, strengths = (rays[:, 2:] - rays[:, :-2]).clip(0, None), [], []
    ahead = xp.concat([rays[:, 8:], rays[:, -6:]], 1) - rays[:, :-2]
    abrupt = (2 * steps / ahead.clip(1, None)).clip(0, 1) ** 2  # light that fades into shadow is no edge
    for faint in (_TOLERANCE, 8 * _TOLERANCE):  # the edge of dark tissue, and an edge with glare outside it
        passed = (rays[:, :-2] - faint).clip(0, None).cumsum(1)
        edges = abrupt * steps / xp.sqrt(steps * steps + 0.7 * (faint + _TOLERANCE) ** 2) / (1 + passed / 100)
        depth = _float(edges.argmax(1))
        depths += [depth[: GRID[0]], GRID[1] - depth[GRID[0] :]]
        strengths.append(xp.amax(edges, 1))
    strength = xp.concat(strengths)
    strength = strength * _float(strength > 0.4)
    unit = cell[0] * GRID[0]  # lengths are in frame heights from here on, which suits float32
    x, y = xp.concat(depths) * cell[1] / unit, xp.concat([ys] * 4) / unit
    weights = strength * _between(x * unit, limits[1] + 0.9 * cell[1], limits[3] - 0.9 * cell[1])
    near = xp.maximum(cell[0], cell[1]) / unit

    def by_ray(values: Array) -> Array:
        return xp.maximum(values[..., : 2 * GRID[0]], values[..., 2 * GRID[0] :])

    def evidence(cx: Array, cy: Array, radius: Array) -> tuple[Array, Array, Array]:
        """Each point's weight if it is on a circle, the rays that meet it, and those that meet light before it."""
        beyond = xp.sqrt((x - cx[..., None]) ** 2 + (y - cy[..., None]) ** 2) - radius[..., None]
        on_circle = _float(abs(beyond) < near) * weights
        agreeing = by_ray(on_circle)
        return on_circle, agreeing.sum(-1), (by_ray(_float(beyond > 2 * near) * strength) * (agreeing == 0)).sum(-1)

    total = weights.cumsum(0)
    drawn = _index(_float(total < (_centres(xp, 48) / 48 * total[-1])[:, None]).sum(1).clip(0, len(x) - 1))
    triples = drawn[xp.asarray(_TRIPLES)].T
    cx, cy, radius = _circle_through(xp, x[triples], y[triples], 0 * x[triples] + 1)
    _, support, against = evidence(cx, cy, radius)
    diagonal = xp.sqrt((sides[2] - sides[0]) ** 2 + (sides[3] - sides[1]) ** 2) / unit
    centred = _between(cy * unit, sides[0], sides[2]) * _between(cx * unit, sides[1], sides[3])
    likely = centred * _between(radius, 0.2, 0.7 * diagonal)
    best = ((support - against + 1000) * likely).argmax()
    cx, cy, radius = cx[best], cy[best], radius[best]
    for _ in range(2):
        on_circle, support, against = evidence(cx, cy, radius)
        cx, cy, radius = _circle_through(xp, x, y, on_circle)

    lean = xp.sqrt((on_circle * (x - cx)).sum() ** 2 + (on_circle * (y - cy)).sum() ** 2)
    lean = lean / (on_circle.sum() * radius + 1e-6)  # near 1 for a short arc, which says little about the rest
    share = support / (by_ray(weights).sum() + 1e-6)
    found = (likely[best] > 0) & (support > 10) & (support > 3 * against) & (lean < 0.93)
    most, both_sides = share > 0.6, lean < 0.7
    found, sure = found & (most | (both_sides & (share > 0.25))), most & both_sides
    return [cy * unit, cx * unit, radius * unit], found, sure


def _circle_through(xp: Any, x: Array, y: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The centre x, y and the radius that fit the points along the last axis, by weighted algebraic least squares."""
    weights = weights / (weights.sum(-1)[..., None] + 1e-6)
    mean_x, mean_y = (weights * x).sum(-1), (weights * y).sum(-1)
    u, v = x - mean_x[..., None], y - mean_y[..., None]
    squares = u * u + v * v
    uu, uv, vv, us, vs = ((weights * term).sum(-1) for term in (u * u, u * v, v * v, u * squares, v * squares))
    twice = (2 * (uu * vv - uv * uv)).clip(1e-9, None)
    dx, dy = (us * vv - vs * uv) / twice, (vs * uu - us * uv) / twice
    return mean_x + dx, mean_y + dy, xp.sqrt(dx * dx + dy * dy + uu + vv)


def _read(xp: Any, frame: Array, ys: Array, xs: Array, size: list[Array]) -> Array:
    """The (3, len(ys), len(xs)) pixels at these positions, as floats. Positions beyond the frame repeat its edge."""
    rows, columns = (_index(xp.minimum(at.clip(0, None), side - 1)) for at, side in zip((ys, xs), size, strict=True))
    if xp is np:
        return frame[:, rows[:, None], columns].astype(np.float32, order="C")
    return _float(frame[:, rows][:, :, columns])


def _window_sum(xp: Any, values: Array, side: int) -> Array:
    """The sum of a square around each cell of the last two axes, with the edge repeated."""
    half = side // 2
    values = xp.concat([*[values[..., :1, :]] * half, values, *[values[..., -1:, :]] * half], -2)
    values = sum(values[..., start : start - 2 * half or None, :] for start in range(side))
    values = xp.concat([*[values[..., :1]] * half, values, *[values[..., -1:]] * half], -1)
    return sum(values[..., start : start - 2 * half or None] for start in range(side))


def _centres(xp: Any, count: int) -> Array:
    return xp.arange(int(count), dtype=xp.float32) + 0.5


def _between(values: Array, low: Array, high: Array) -> Array:
    return _float((values > low) & (values < high))


def _largest(xp: Any, channels: Array) -> Array:
    return xp.maximum(xp.maximum(channels[0], channels[1]), channels[2])


def _float(values: Array) -> Array:
    return values.astype(np.float32) if isinstance(values, np.ndarray | np.generic) else values.float()


def _index(values: Array) -> Array:
    return values.astype(np.int64) if isinstance(values, np.ndarray | np.generic) else values.long()
