"""Random graphics, drawn over pieces of scans: the examples from which the mark detector learns."""

import string
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from whyserve.core.types import Floats

Rng = np.random.Generator

_SIDE = 96  # of the canvas. A graphic is drawn large and then reduced, as it is when a scan is resized.
_CENTRE = _SIDE / 2 * (1 + 1j)
_CHARACTERS = list(string.ascii_letters + string.ascii_uppercase + 2 * string.digits + "  .:/+-")
_FAINTEST = 0.14  # A graphic differs from what it covers by at least this, on average.


def _points(values: np.ndarray) -> list[tuple[float, float]]:
    return [(each.real, each.imag) for each in _CENTRE + values]


def _direction(rng: Rng) -> complex:
    return complex(rng.choice([1, 1j, np.exp(2j * np.pi * rng.random())]))


def _text(draw: ImageDraw.ImageDraw, rng: Rng) -> None:
    words, font = (
        "".join(rng.choice(_CHARACTERS, rng.integers(1, 7))),
        ImageFont.load_default(int(rng.integers(20, 44))),
    )
    draw.text((_SIDE / 2, _SIDE / 2), words.strip() or "L", 255, font, "mm", stroke_width=rng.choice([0, 0, 0.5, 1]))


def _cross(draw: ImageDraw.ImageDraw, rng: Rng) -> None:
    arm, width = rng.uniform(7, 20) * _direction(rng), int(rng.integers(2, 7))
    for way in (arm, arm * 1j):
        draw.line(_points(np.array([-way, way])), 255, width)


def _scale(draw: ImageDraw.ImageDraw, rng: Rng) -> None:
    """A line with ticks, or its ticks or dots alone."""
    along, tick, width = _direction(rng), rng.choice([3, rng.uniform(8, 20)]), int(rng.integers(2, 5))
    feet = along * np.arange(-rng.uniform(20, 48), rng.uniform(20, 48), rng.uniform(7, 20))
    if tick > 3 and rng.random() < 0.7:
        draw.line(_points(feet[[0, -1]]), 255, width)
    for foot in feet:
        draw.line(_points(np.array([foot, foot + 1j * along * tick])), 255, width)


def _shape(draw: ImageDraw.ImageDraw, rng: Rng) -> None:
    """An ellipse, a rectangle or a star, as an outline or filled."""
    corners, size = rng.choice([3, 4, 4, 7, 10, 32, 32]), rng.uniform(7, 28)
    outline = size * np.exp(2j * np.pi * (np.arange(corners) + 0.5) / corners)
    outline *= rng.uniform(0.3, 1.2, corners) if corners in (7, 10) else 1
    outline = (outline.real + 1j * outline.imag * rng.choice([1, rng.uniform(0.5, 1)])) * _direction(rng)
    if rng.random() < 0.5:
        draw.polygon(_points(outline), 255)
    else:
        draw.line(_points(np.append(outline, outline[:2])), 255, int(rng.integers(2, 7)), "curve")


def _code(draw: ImageDraw.ImageDraw, rng: Rng) -> None:
    """Squares on a grid, as in a logo or a bar code."""
    count, step = rng.integers(3, 7), rng.integers(4, 10)
    for row, column in np.argwhere(rng.random((count, count)) < 0.5) - count / 2:
        draw.rectangle(_points(step * (column + 1j * row) + np.array([0, (step - 1) * (1 + 1j)])), 255)


_KINDS: tuple[Callable[[ImageDraw.ImageDraw, Rng], None], ...] = (_text, _text, _cross, _scale, _shape, _shape, _code)


def random_cover(side: int, rng: Rng) -> Floats:
    """[side, side] in [0, 1]: how much of each pixel one graphic covers."""
    canvas = Image.new("L", (_SIDE, _SIDE))
    _KINDS[rng.integers(len(_KINDS))](ImageDraw.Draw(canvas), rng)
    reduced = round(_SIDE / rng.uniform(1.8, 4))
    cover = Image.new("L", (side, side))
    left, top = (side - reduced) // 2 + rng.integers(-side // 3, side // 3 + 1, 2)
    filters = (Image.Resampling.BOX, Image.Resampling.LANCZOS, Image.Resampling.NEAREST)
    cover.paste(canvas.resize((reduced, reduced), filters[rng.integers(3)]), (int(left), int(top)))
    return np.asarray(cover, np.float32) / 255


def with_graphic(piece: Floats, cover: Floats, rng: Rng) -> Floats:
    """A grey piece with the cover drawn on it. A level that would hardly show, as black on air, is turned round."""
    below = float((piece * cover).sum() / max(cover.sum(), 1e-6))
    level = rng.choice([1, 1, rng.uniform(0.6, 1), 0, 0])
    level = level if abs(level - below) > 2 * _FAINTEST else float(below < 0.5)
    opacity = max(rng.choice([1, rng.uniform(0.25, 1)]), _FAINTEST / abs(level - below))
    return (piece + opacity * cover * (level - piece)).astype(np.float32)
