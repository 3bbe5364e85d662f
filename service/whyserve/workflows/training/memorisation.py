"""Whether a decoder has learnt its training scans by heart. If so, traversals could show them to any caller.

A decoder that generalises redraws the fine detail of unseen scans as well as that of its training scans. One that
has memorised them redraws only the latter. The two are compared tile by tile, since a burned-in name fills only one.
"""

from collections.abc import Callable

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

from whyserve.core.types import Floats, as_floats
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.split import Split
from whyserve.model.nets.built_in import BuiltInNetwork
from whyserve.workflows.training.summary import posterior

# The shipped decoders have gaps of 0.05 or less. Text burned into OCT scans becomes legible at about 0.6.
LARGEST_GAP = 0.2
_IMAGES, _TILES_ACROSS = 200, 4
_MOST_VALUES = 2**26
_DETAIL = 1 / 32  # σ of the blur that is taken off, as a share of the side
_FLAT = 1e-3  # The detail of a blank tile, which correlates with nothing.


def withhold_memorising_decoder(network: BuiltInNetwork, parts: Split, say: Callable[[str], None]) -> None:
    if memorisation_gap(network, parts) > LARGEST_GAP:
        network.decoder = None
        say(
            "The decoder can redraw the training scans, and would show them to callers. So it is left out, and there "
            "are no traversals. Train on more patients, for fewer epochs, or with more augmentation."
        )


def memorisation_gap(network: BuiltInNetwork, parts: Split) -> float:
    """The most by which a tile's detail is redrawn better in training scans than in unseen ones, as a correlation.

    Two standard errors are taken off. With no unseen scans, all that is redrawn counts as memorised.
    """
    seen = _correlations(network, parts.train)
    others = [_correlations(network, part) for part in (parts.validation, parts.test) if len(part)]
    unseen = np.concatenate(others) if others else np.zeros_like(seen)
    error = np.sqrt(seen.var(0) / len(seen) + unseen.var(0) / len(unseen))
    return float((seen.mean(0) - unseen.mean(0) - 2 * error).max())


@torch.no_grad()
def _correlations(network: BuiltInNetwork, data: Dataset) -> Floats:
    """[N, tiles]: between each scan's detail and its reconstruction's."""
    assert network.decoder
    images = data.images[data.balanced_rows(min(_IMAGES, max(1, _MOST_VALUES // data.images[0].size)), 0)]
    redrawn = torch.cat([network.decoder(codes) for codes in posterior(network, images)[0].split(32)])
    real, drawn = (_detail(network.preprocessing.to_unit(each)) for each in (as_floats(images), redrawn.cpu().numpy()))
    return (real * drawn).mean(2) / np.sqrt(((real**2).mean(2) + _FLAT**2) * ((drawn**2).mean(2) + _FLAT**2))


def _detail(images: Floats) -> Floats:
    """[N, C, *space] to [N, tiles, pixels], without the broad shapes and without what all the images share.

    A volume's tile runs through all of its first axis.
    """
    grey = images.mean(1)
    detail = grey - gaussian_filter(grey, _DETAIL * grey.shape[-1], axes=(-2, -1))
    height, width = (max(1, side // _TILES_ACROSS) for side in grey.shape[-2:])
    down, across = (min(side, _TILES_ACROSS) for side in grey.shape[-2:])
    tiles = (detail - detail.mean(0))[..., : height * down, : width * across]
    tiles = tiles.reshape(len(grey), -1, down, height, across, width).transpose(0, 2, 4, 1, 3, 5)
    return tiles.reshape(len(grey), down * across, -1)
