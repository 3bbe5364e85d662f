"""Swaps that give an image one incidental property of another, and leave the rest alone.

If the model's answer moves towards the other image's class, it reads the class from that property.
Each takes two [C, H, W] images in [0, 1].
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from whyserve.core.types import Floats

BORDER_SHARE = 1 / 8
# Red, green and blue as directions in the plane of colours that have no grey in them.
_PRIMARIES = np.exp(2j * np.pi * np.arange(3) / 3)[:, None, None]
_LARGEST_GAIN = 4


def border_mask(size: int) -> np.ndarray:
    """[size, size]: True in the band along the four edges."""
    width = round(size * BORDER_SHARE)
    return np.pad(np.zeros((size - 2 * width,) * 2, bool), width, constant_values=True)


def swap_border(image: Floats, donor: Floats) -> Floats:
    """The donor's outer band: where markers, burned-in text, rulers and trimcuts sit."""
    return np.where(border_mask(image.shape[1]), donor, image)


def swap_colour(image: Floats, donor: Floats) -> Floats:
    """Turn and scale the colours to the donor's mean hue and saturation. Each pixel keeps its grey level."""
    own, wanted = ((each * _PRIMARIES).sum(0) for each in (image, donor))
    turn = np.exp(1j * (np.angle(wanted.mean()) - np.angle(own.mean())))
    chroma = own * turn * _gain(np.abs(wanted).mean(), np.abs(own).mean())
    return (image.mean(0) + 2 / 3 * (chroma * _PRIMARIES.conj()).real).clip(0, 1)


def swap_exposure(image: Floats, donor: Floats) -> Floats:
    """The donor's brightness and contrast."""
    own, wanted = image.mean(0), donor.mean(0)
    return (image - own + (own - own.mean()) * _gain(wanted.std(), own.std()) + wanted.mean()).clip(0, 1)


def _gain(wanted: float, own: float) -> float:
    """Bounded, so that a nearly flat image's noise is not blown up."""
    return float(min(wanted / own, _LARGEST_GAIN)) if own else 1.0


class Probe(NamedTuple):
    swap: Callable[[Floats, Floats], Floats]
    subject: str  # for sentences
    needs_colour: bool = False


PROBES = {
    "border": Probe(swap_border, "the image's border"),
    "colour": Probe(swap_colour, "the overall colour", needs_colour=True),
    "exposure": Probe(swap_exposure, "brightness and contrast"),
}
