"""DICOM slices that are not evenly spaced, as in a head CT with thin slices through the base of the skull."""

from collections.abc import Sequence

import numpy as np

from whyserve.core.errors import UnsuitableImageError
from whyserve.core.results import ResultWarning
from whyserve.core.types import Floats
from whyserve.images.image import Image
from whyserve.images.volumes.listing import StoredFrame

_ROUNDING = 0.101  # millimetres: some scanners give positions to one decimal
_GAP = 2.5  # times the steps beside it. One missing slice makes 2.
UNEVEN_SPACING = ResultWarning(
    code="uneven_spacing",
    message="The slices are not evenly spaced, or one is missing. They were resampled to even steps.",
)


def uneven_places(slices: Sequence[StoredFrame]) -> Floats | None:
    """Where each slice lies among as many even ones, from 0 to the last index. None if the slices are even."""
    positions = [each.layout.positions[each.number] for each in slices if each.layout]
    if len(positions) < 3 or None in positions:
        return None
    steps = np.linalg.norm(np.diff(np.array(positions), axis=0), axis=1)
    if np.ptp(steps) <= np.clip(_ROUNDING, 0.1 * steps.mean(), 0.5 * steps.mean()):
        return None
    return np.append(0, steps.cumsum()) / steps.mean()


def evened(image: Image, places: Floats) -> Image:
    """A stack of slices at `uneven_places`, resampled linearly to the even steps that its affine describes."""
    steps = np.pad(np.diff(places), 1)
    if (steps[1:-1] > _GAP * np.maximum(steps[:-2], steps[2:])).any():
        raise UnsuitableImageError("Several neighbouring slices are missing from the volume. Send its whole series.")
    numbers = np.arange(len(places))
    wanted = np.interp(numbers, places, numbers)
    result = image.at((np.rint(wanted).astype(int),))
    values = result.values  # A copy. It is filled a slice at a time, to spare memory.
    for at, place in enumerate(wanted):
        below = min(int(place), len(places) - 2)
        mixed = (below + 1 - place) * image.values[:, below] + (place - below) * image.values[:, below + 1]
        values[:, at] = mixed if values.dtype.kind == "f" else np.rint(mixed)
    return result
