"""Telling how much of a data set a model was trained on, from a Bloom filter with one hash.

About a fifth of all other images match the filter too, so one match proves nothing. Several matches of one patient
would, and so the filter holds a single image of each.
"""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyserve.core.types import Rows
from whyserve.model.bundle.manifest import BloomFilter

_MOST_IMAGES = 4096
_BITS_PER_IMAGE = 4
_SIGNIFICANCE = 0.001

Hashes = NDArray[np.uint32]  # [N, 2]: a draw that says whether an image is sampled, and its place in the filter


def bloom_filter(images: Rows, groups: NDArray[Any] | None = None) -> BloomFilter:
    """A filter of these model inputs. From a large set, it keeps only the images whose hash is low."""
    hashes = _one_per_patient(images, groups)
    sampled = min(1.0, _MOST_IMAGES / len(hashes))
    bits = np.zeros(8 * -(-_BITS_PER_IMAGE * min(len(hashes), _MOST_IMAGES) // 8), bool)
    bits[_places(hashes, sampled, len(bits))] = True
    return BloomFilter(bits=np.packbits(bits).tobytes().hex(), sampled=sampled)


def trained_share(known: BloomFilter | None, images: Rows, groups: NDArray[Any] | None = None) -> float | None:
    """An estimate of the share of these patients that are in the filter; 0 where chance could explain the matches."""
    from scipy.stats import binom

    if known is None:
        return None
    bits = np.unpackbits(np.frombuffer(bytes.fromhex(known.bits), np.uint8))
    matches, chance = bits[_places(_one_per_patient(images, groups), known.sampled, len(bits))], bits.mean()
    if binom.sf(int(matches.sum()) - 1, len(matches), chance) > _SIGNIFICANCE:
        return 0.0
    return float((matches.mean() - chance) / (1 - chance))


def _one_per_patient(images: Rows, groups: NDArray[Any] | None) -> Hashes:
    """The image is chosen by its hash, so that it is the same one whatever the order of the files."""
    digests = np.frombuffer(b"".join(hashlib.sha256(image.tobytes()).digest()[:12] for image in images), "<u4")
    hashes, order = digests.reshape(-1, 3)[:, :2], np.argsort(digests[2::3])
    return hashes if groups is None else hashes[order[np.unique(groups[order], return_index=True)[1]]]


def _places(hashes: Hashes, sampled: float, size: int) -> NDArray[np.uint32]:
    draws, places = hashes.T
    return places[draws / 2**32 < sampled] % size
