"""The evidence for an answer, as regions of the scan."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from whyserve.core.results import Attribution, ExplainResult, main_map, pixel_maps
from whyserve.core.types import Floats
from whyserve.render.figures.canvas import Colour
from whyserve.render.figures.captions import concept_name
from whyserve.render.figures.outlines import COLOURS, drawn_concepts
from whyserve.render.figures.overlays import PURPLE
from whyserve.render.figures.patches import OUTLINE_LEVEL, strength

_SMOOTHING = 1 / 32  # σ, as a share of the map's side


class Region(NamedTuple):
    label: str
    colour: Colour
    contribution: float | None
    shares: Floats  # of its peak, in the shape of the result's maps. It covers what reaches `OUTLINE_LEVEL`.


def regions(result: ExplainResult) -> list[Region]:
    """What lies inside each concept's outline or, with no concepts, the peaks of the main map."""
    if not result.concepts:
        return [_peaks(main_map(result))]
    return [
        Region(concept_name(item), colour, item.contribution, strength(item.values))
        for item, colour in zip(drawn_concepts(result) or result.concepts.items[:1], COLOURS, strict=False)
    ]


def strongest_evidence(result: ExplainResult) -> tuple[int, ...]:
    """An index into the result's maps: the main map's peak, else the first concept's, else the centre."""
    found = [*([_peaks(main_map(result))] if pixel_maps(result) else []), *(regions(result) if result.concepts else [])]
    if shares := next((each for each in found if each.shares.max() > 0), None):
        return tuple(map(int, np.unravel_index(shares.shares.argmax(), shares.shares.shape)))
    return tuple(side // 2 for side in result.geometry.model.shape)


def _peaks(found: Attribution) -> Region:
    from scipy.ndimage import gaussian_filter  # Here, so that a server does not wait for it to start.

    sides = found.values.shape if found.values.ndim == 3 else len(found.values)
    smooth = gaussian_filter(found.values.clip(0), np.multiply(_SMOOTHING, sides))
    smooth -= np.median(smooth)  # A fused map has no natural zero.
    return Region(f"peaks of {found.method}", PURPLE, None, smooth / (smooth.max() or 1))


def mask_on_scan(shares: Floats, size: tuple[int, int], crop: list[float] | None) -> Image.Image:
    """An upright region on an upright scan of this size, in mode 1."""
    left, top, right, bottom = (round(share * side) for share, side in zip(crop or [0, 0, 1, 1], size * 2, strict=True))
    levels = Image.fromarray(np.rint(shares.clip(0, 1) * 255).astype(np.uint8))
    levels = levels.resize((max(1, right - left), max(1, bottom - top)), Image.Resampling.BILINEAR)
    mask = Image.new("1", size)
    mask.paste(levels.point(lambda level: 255 * (level >= 255 * OUTLINE_LEVEL), "1"), (left, top))
    return mask
