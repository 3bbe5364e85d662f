"""Reference images that hold nothing of one patient.

Any caller can read a bundle's references: expected gradients of a black image, from one sample, draws one of them.
"""

import numpy as np
from PIL import Image

from whyserve.core.types import Pixels

PATIENTS_PER_MEAN = 10
_CELLS_ACROSS, _NARROWEST_CELL = 4, 8  # So coarse that no text or marker survives, even one that every scan has.
_GREYS = 10


def coarse_means(scans: Pixels) -> Pixels:
    """[R, C, H, W] from [N, C, H, W] scans of N patients. With too few for one mean, they are flat greys.

    Each is the mean of a run of the scans. No scan is in two, so subtracting one mean from another isolates nobody.
    """
    if len(scans) < PATIENTS_PER_MEAN:
        return flat_greys(scans.shape[1:])
    runs = np.array_split(scans, len(scans) // PATIENTS_PER_MEAN)
    means = [[_coarse(Image.fromarray(plane)) for plane in run.mean(0, np.float32)] for run in runs]
    return np.array(means).round().astype(np.uint8)


def flat_greys(shape: tuple[int, ...]) -> Pixels:
    """[R, *shape], from black to white."""
    return np.stack([np.full(shape, level, np.uint8) for level in np.linspace(0, 255, _GREYS).round()])


def _coarse(plane: Image.Image) -> Image.Image:
    across, down = (max(1, min(_CELLS_ACROSS, side // _NARROWEST_CELL)) for side in plane.size)
    return plane.resize((across, down), Image.Resampling.BOX).resize(plane.size, Image.Resampling.BILINEAR)
