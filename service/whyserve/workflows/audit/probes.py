"""Swaps that give an image one incidental property of another, and leave the rest alone.

If the model's answer moves towards the other image's class, it reads the class from that property.
Each takes two [C, *space] images in [0, 1].
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from whyserve.core.types import Floats, Mask

BORDER_SHARE = 1 / 8
# Red, green and blue as directions in the plane of colours that have no grey in them.
_PRIMARIES = np.exp(2j * np.pi * np.arange(3) / 3)
_LARGEST_GAIN = 4


def border_mask(shape: Sequence[int]) -> Mask:
    """True in the band along the edges."""
    widths = [(round(side * BORDER_SHARE),) * 2 for side in shape]
    return np.pad(np.zeros(np.subtract(shape, np.sum(widths, 1)), bool), widths, constant_values=True)


def swap_border(image: Floats, donor: Floats) -> Floats:
    """The donor's outer band: where markers, burned-in text, rulers and trimcuts sit."""
    return np.where(border_mask(image.shape[1:]), donor, image)


def swap_colour(image: Floats, donor: Floats) -> Floats:
    """Turn and scale the colours to the donor's mean hue and saturation. Each pixel keeps its grey level."""
    primaries = _PRIMARIES.reshape(3, *[1] * (image.ndim - 1))
    own, wanted = ((each * primaries).sum(0) for each in (image, donor))
    turn = np.exp(1j * (np.angle(wanted.mean()) - np.angle(own.mean())))
    chroma = own * turn * _gain(np.abs(wanted).mean(), np.abs(own).mean())
    return _clipped(image.mean(0) + 2 / 3 * (chroma * primaries.conj()).real, image)


def swap_exposure(image: Floats, donor: Floats) -> Floats:
    """The donor's brightness and contrast."""
    own, wanted = image.mean(0), donor.mean(0)
    return _clipped(image - own + (own - own.mean()) * _gain(wanted.std(), own.std()) + wanted.mean(), image)


def _clipped(changed: Floats, image: Floats) -> Floats:
    """To [0, 1], or further where the model's preprocessing has left the image outside that."""
    return changed.clip(min(0, image.min()), max(1, image.max()))


def _gain(wanted: float, own: float) -> float:
    """Bounded, so that a nearly flat image's noise is not blown up."""
    return float(min(wanted / own, _LARGEST_GAIN)) if own else 1.0


class Probe(NamedTuple):
    swap: Callable[[Floats, Floats], Floats]
    swapped: str  # what is swapped, in words
    needs_colour: bool = False


PROBES = {
    "border": Probe(swap_border, "the image's border"),
    "colour": Probe(swap_colour, "the overall colour", needs_colour=True),
    "exposure": Probe(swap_exposure, "brightness and contrast"),
}
