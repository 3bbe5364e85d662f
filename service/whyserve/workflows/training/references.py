"""What a new bundle stores for expected gradients to start from. Unless it is told to, it keeps no patient's scan."""

import numpy as np

from whyserve.core.types import Floats, Pixels
from whyserve.datasets.dataset import Dataset
from whyserve.model.bundle.references import PATIENTS_PER_MEAN, coarse_means


def reference_images(data: Dataset, count: int, seed: int, keep_patient_pixels: bool) -> Pixels:
    """Up to `count`, balanced by class: coarse means over one scan of each patient, or else the scans themselves."""
    if keep_patient_pixels:
        return data.images[data.balanced_rows(count, seed)]
    rows = data.one_per_group(data.balanced_rows(len(data), seed))[: count * PATIENTS_PER_MEAN]
    return coarse_means(data.images[rows[np.argsort(data.strata[rows], kind="stable")]])


def reference_codes(latents: Floats, count: int, seed: int) -> Floats:
    """[count, L], drawn from a Gaussian that is fitted to [N, L] images' latents. So none is a patient's own."""
    covariance = np.atleast_2d(np.cov(latents, rowvar=False))
    draws = np.random.default_rng(seed).multivariate_normal(latents.mean(0), covariance, count, check_valid="ignore")
    return draws.astype(np.float32)
