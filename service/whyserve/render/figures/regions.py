"""The evidence for an answer, as masks on the scan."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from whyserve.core.results import ExplainResult
from whyserve.core.types import Floats
from whyserve.render.figures.annotated import main_map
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
    mask: Image.Image  # mode 1


def regions(result: ExplainResult, size: tuple[int, int]) -> list[Region]:
    """What lies inside each concept's outline or, with no concepts, the peaks of the main map. The scan is upright."""
    crop = result.geometry.crop
    if result.concepts:
        return [
            Region(concept_name(item), colour, item.contribution, _mask(strength(item.values), size, crop))
            for item, colour in zip(drawn_concepts(result) or result.concepts.items[:1], COLOURS, strict=False)
        ]
    from scipy.ndimage import gaussian_filter  # Here, so that a server does not wait for it to start.

    found = main_map(result)
    smooth = gaussian_filter(found.values.clip(0), _SMOOTHING * len(found.values))
    smooth -= np.median(smooth)  # A fused map has no natural zero.
    return [Region(f"peaks of {found.method}", PURPLE, None, _mask(smooth / (smooth.max() or 1), size, crop))]


def _mask(shares: Floats, size: tuple[int, int], crop: list[float] | None) -> Image.Image:
    left, top, right, bottom = (round(share * side) for share, side in zip(crop or [0, 0, 1, 1], size * 2, strict=True))
    levels = Image.fromarray(np.rint(shares.clip(0, 1) * 255).astype(np.uint8))
    levels = levels.resize((max(1, right - left), max(1, bottom - top)), Image.Resampling.BILINEAR)
    mask = Image.new("1", size)
    mask.paste(levels.point(lambda level: 255 * (level >= 255 * OUTLINE_LEVEL), "1"), (left, top))
    return mask
