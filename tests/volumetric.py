"""Volumes with a planted ball, and networks that find it."""

import numpy as np
import torch
from torch import nn

from tests.support import tiny_recipe
from whyserve.datasets.dataset import Dataset

# MONAI's steps for a CT, down to 24 x 24 x 16 voxels of 2 mm.
CT_STEPS = [
    {"_target_": "Orientation", "axcodes": "RAS"},
    {"_target_": "Spacing", "pixdim": [2, 2, 2]},
    {"_target_": "ScaleIntensityRange", "a_min": -200, "a_max": 300, "b_min": 0, "b_max": 1, "clip": True},
    {"_target_": "ResizeWithPadOrCrop", "spatial_size": [24, 24, 16]},
]
# Slices of 3 mm, with pixels of 1.25 x 1.5 mm, stored as DICOM stores them: towards the left and the back.
AFFINE = np.array([[-1.25, 0, 0, 20], [0, -1.5, 0, 31], [0, 0, 3, -12], [0, 0, 0, 1.0]])
CENTRE = (26, 9, 7)  # the ball's voxel, as (x, y, z)


def ct(centre=CENTRE, seed=0):
    """Hounsfield units [x, y, z] for `AFFINE`: soft tissue, and a dense ball of 5 mm radius."""
    values = np.random.default_rng(seed).normal(-120, 12, (38, 32, 11))
    if centre:
        offsets = (np.indices(values.shape).T - centre) * np.abs(AFFINE.diagonal()[:3])
        values[np.linalg.norm(offsets, axis=-1).T < 5] += 400
    return values.round().astype(np.int16)


def ball_finder(weights=(1.0,), axes=3):
    """A network whose second class is a bright spot. `weights` says how much each channel counts."""
    convolution = (nn.Conv3d if axes == 3 else nn.Conv2d)(len(weights), 2, 3, padding=1)
    pooling, last = (nn.AdaptiveAvgPool3d if axes == 3 else nn.AdaptiveAvgPool2d)(1), nn.Linear(2, 2)
    with torch.no_grad():
        convolution.weight[:] = torch.tensor(weights).view(1, -1, *[1] * axes) / 3**axes
        convolution.bias[:] = torch.tensor([-0.27, -0.3])
        last.weight[:], last.bias[:] = torch.tensor([[0.0, 0], [500, 500]]), torch.tensor([2.0, 0])
    return nn.Sequential(convolution, nn.ReLU(), pooling, nn.Flatten(), last).eval()


def balls(count, seed=0, shape=(8, 24, 24)):
    """Grey noise with or without a bright ball anywhere, as [N, 1, D, H, W]; with masks, and two volumes a patient."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    images, masks = rng.integers(60, 120, (count, 1, *shape), dtype=np.uint8), np.zeros((count, *shape), bool)
    for (image,), mask in zip(images[1::2], masks[1::2], strict=True):
        centre = rng.integers([2, 5, 5], np.subtract(shape, [2, 5, 5]))
        mask[:] = rng.uniform(3, 4.5) > np.linalg.norm((np.indices(shape).T - centre) * [2, 1, 1], axis=-1).T
        image[mask] += 110
    names, groups = np.arange(count).astype(str), (np.arange(count) // 2).astype(str)
    return Dataset(images, labels, ("none", "ball"), names, groups, masks=masks)


BALLS = {"widths": [6, 8], "pooling": "average", "decoder_widths": [4, 4], "supervision": 3000, "epochs": 8}


def balls_recipe(**changes):
    small = {"size": (8, 24, 24), "concepts": 3, "occlusion_window": None, "occlusion_stride": None}
    return tiny_recipe(**{**BALLS, **small, **changes})
