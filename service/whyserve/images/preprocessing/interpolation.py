"""PyTorch's `interpolate`, one axis at a time, in NumPy: the gateway prepares images, and must not load PyTorch."""

import numpy as np

from whyserve.core.types import Floats, Indices

_CUBIC = -0.75  # PyTorch's parameter of Keys' kernel


def taps(old: int, new: int, mode: str, align_corners: bool) -> tuple[Indices, Floats]:
    """Two [new, K] arrays: which of the old samples make each new one, and with what weights."""
    places, scale = np.arange(new), np.float32(old / new)
    if mode == "area":
        starts, ends = places * old // new, -(-(places + 1) * old // new)
        picks = starts[:, None] + np.arange((ends - starts).max())
        return picks.clip(max=old - 1), (picks < ends[:, None]) / (ends - starts)[:, None]
    if mode.startswith("nearest"):  # PyTorch finds these in single precision, which decides its ties.
        picks = (places.astype(np.float32) + np.float32(0.5 * (mode == "nearest-exact"))) * scale
        return picks.astype(int).clip(max=old - 1)[:, None], np.ones((new, 1))
    centres = places * (old - 1) / max(1, new - 1) if align_corners else (places + 0.5) * old / new - 0.5
    reach = 2 if mode == "bicubic" else 1
    picks = np.floor(centres).astype(int)[:, None] + np.arange(1 - reach, 1 + reach)
    far = np.abs(picks - centres[:, None])
    near_weights, far_weights = (
        ((_CUBIC + 2) * far - _CUBIC - 3) * far**2 + 1,
        _CUBIC * (((far - 5) * far + 8) * far - 4),
    )
    return picks.clip(0, old - 1), np.where(far <= 1, near_weights, far_weights) if mode == "bicubic" else 1 - far


def along(values: Floats, axis: int, picks: Indices, weights: Floats) -> Floats:
    shape = (-1, *[1] * (values.ndim - axis - 1))
    total = np.zeros((*values.shape[:axis], len(picks), *values.shape[axis + 1 :]), np.float32)
    for pick, weight in zip(picks.T, weights.T.astype(np.float32), strict=True):
        term = values[(*[slice(None)] * axis, pick)]  # `take` would first copy a volume whose axes have been turned.
        term *= weight.reshape(shape)
        total += term
        del term  # before the next is made
    return total


def smoothed(values: Floats, axis: int, sigma: float) -> Floats:
    """As MONAI's GaussianSmooth: the Gaussian is integrated over each sample, and beyond the edge lie zeros."""
    from scipy.ndimage import correlate1d
    from scipy.special import ndtr

    reach = int(max(4 * sigma, 0.5) + 0.5)
    return correlate1d(values, np.diff(ndtr((np.arange(-reach, reach + 2) - 0.5) / sigma)), axis, mode="constant")
