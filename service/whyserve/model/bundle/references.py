"""Reference images that hold nothing of one patient.

Any caller can read a bundle's references: expected gradients of a black image, from one sample, draws one of them.
"""

import numpy as np
from PIL import Image

from whyserve.core.types import Floats, Values, compact

PATIENTS_PER_MEAN = 10
_CELLS_ACROSS, _NARROWEST_CELL = 4, 8  # So coarse that no text or marker survives, even one that every scan has.
_GREYS = 10


def coarse_means(scans: Values, value_range: tuple[float, float] = (0, 1), most_greys: int = _GREYS) -> Values:
    """[R, C, *space] from the stored scans of N patients. With too few for one mean, they are flat greys.

    Each is the mean of a run of the scans. No scan is in two, so subtracting one mean from another isolates nobody.
    """
    if len(scans) < PATIENTS_PER_MEAN:
        return flat_greys(scans.shape[1:], value_range, most_greys)
    means = np.array([run.mean(0, np.float32) for run in np.array_split(scans, len(scans) // PATIENTS_PER_MEAN)])
    for side in means.shape[2:]:  # Each product moves its axis to the end.
        means = np.tensordot(means, _coarsening(side), (2, 1))
    return means.round().astype(np.uint8) if scans.dtype == np.uint8 else means


def flat_greys(shape: tuple[int, ...], value_range: tuple[float, float], most: int = _GREYS) -> Values:
    """[R, *shape], from the range's low end to its high one."""
    levels = value_range[0] + np.linspace(0, 255, min(most, _GREYS)).round() / 255 * (value_range[1] - value_range[0])
    return compact(np.stack([np.full(shape, level, np.float32) for level in levels]))


def _coarsening(side: int) -> Floats:
    """[side, side]: averaging over a few cells along one axis, and enlarging those again."""
    cells = Image.fromarray(np.eye(side, dtype=np.float32))
    cells = cells.resize((side, max(1, min(_CELLS_ACROSS, side // _NARROWEST_CELL))), Image.Resampling.BOX)
    return np.asarray(cells.resize((side, side), Image.Resampling.BILINEAR))
