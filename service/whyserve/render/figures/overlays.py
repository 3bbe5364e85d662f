"""Maps as colour over a scan. viewer/overlays.js draws them the same way."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from whyserve.core.results import Attribution
from whyserve.core.types import IMAGE, Floats
from whyserve.images.geometry import TURNS
from whyserve.render.figures.canvas import FAINT, Canvas
from whyserve.render.figures.pictures import to_stored

RED, BLUE, PURPLE = (255, 32, 32), (32, 110, 255), (176, 48, 255)
OPACITY = 0.8
_UNSEEN = bytes((0, 0, 0, 140))
# A few extreme pixels would wash out the rest.
_PEAK_QUANTILE = 0.995


class Scale(NamedTuple):
    """Signed maps run from blue at `low` through clear to red; absolute ones from clear at `low` to purple."""

    low: float
    high: float
    signed: bool

    def __str__(self) -> str:
        return f"±{self.high:.2g}" if self.signed else f"{self.low:.2g} to {self.high:.2g}"


def peak(values: Floats) -> float:
    """A map that is mostly 0, give or take rounding, goes by its largest value."""
    usual, largest = np.quantile(np.abs(values), [_PEAK_QUANTILE, 1]).tolist()
    return usual if usual > 1e-5 * largest else largest or 1


def scale_of(found: Attribution) -> Scale:
    high = peak(found.values)
    if found.weights is not None:  # A fused map ranks pixels, and has no natural zero.
        median = float(np.median(found.values))
        return Scale(median if median < high else 0, high, False)
    if found.parameters.get("absolute") or found.method == IMAGE:
        return Scale(0, high, False)
    return Scale(-high, high, True)


def overlay(
    scan: Image.Image, values: Floats, scale: Scale, crop: list[float] | None = None, orientation: int = 1
) -> Image.Image:
    """An upright [H, W] map over a grey copy of the scan, on the scan's own pixel grid. `crop` is the geometry's."""
    shares = ((values - scale.low) / (scale.high - scale.low)).clip(0, 1)
    levels = Image.fromarray(np.rint(shares * 254).astype(np.uint8))
    if crop:
        levels = _within(levels, crop, scan.size[::-1] if TURNS[orientation][0] else scan.size)
    levels = to_stored(levels, orientation).resize(scan.size, Image.Resampling.BILINEAR)
    levels.putpalette(_palette(scale.signed), "RGBA")
    tint, image = levels.convert("RGBA"), scan.convert("L").convert("RGB")
    image.paste(tint, mask=tint)
    return image


def darken_unseen(scan: Image.Image, crop: list[float] | None) -> Image.Image:
    """An upright scan, darkened where a model that crops did not see it."""
    if not crop:
        return scan
    image, unseen = scan.copy(), _within(Image.new("L", (1, 1)), crop, scan.size)
    image.paste("black", mask=unseen.point(lambda level: _UNSEEN[3] * bool(level)))
    return image


def in_its_place(seen: Image.Image, crop: list[float] | None, size: tuple[int, int]) -> Image.Image:
    """A picture of what the model saw, where that lies on an upright scan of this size. The rest is black."""
    return _within(seen, crop or [0, 0, 1, 1], size, 0, Image.Resampling.BICUBIC)


def _within(
    seen: Image.Image,
    crop: list[float],
    size: tuple[int, int],
    unseen: int = 255,  # In a map's palette, the last level marks what the model did not see.
    resample: Image.Resampling = Image.Resampling.BILINEAR,
) -> Image.Image:
    left, top, right, bottom = (round(share * side) for share, side in zip(crop, size * 2, strict=True))
    whole = Image.new(seen.mode, size, unseen)
    whole.paste(seen.resize((max(1, right - left), max(1, bottom - top)), resample), (left, top))
    return whole


def _palette(signed: bool) -> bytes:
    strength = np.linspace(-1 if signed else 0, 1, 255)[:, None]
    colours = np.where(strength < 0, BLUE, RED if signed else PURPLE)
    return np.hstack([colours, np.rint(255 * OPACITY * np.abs(strength))]).astype(np.uint8).tobytes() + _UNSEEN


def meaning(signed: bool) -> str:
    return "Blue lowers the output, red raises it." if signed else "The more purple, the more important."


def draw_legend(canvas: Canvas, signed: bool, left: int, top: int, width: int, size: int, note: str = "") -> int:
    """A colour bar with its meaning beside it. Returns the top of the next line."""
    bar = (size * 9, size)
    ramp = np.linspace(0, 1, bar[0])[None]
    canvas.paste(overlay(Image.new("L", bar, 96), ramp, Scale(0, 1, signed)), left, top + size // 6)
    return canvas.text(f"{meaning(signed)} {note}", left + bar[0] + size, top, width - bar[0] - size, size, FAINT)
