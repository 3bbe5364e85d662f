"""Telling how much of a data set a model was trained on, from a Bloom filter with one hash."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from whyserve.bundle.manifest import BloomFilter
from whyserve.schema.arrays import Pixels

_MOST_IMAGES = 4096
_BITS_PER_IMAGE = 4  # About a fifth of all other images then pass too, so a match proves nothing of one patient.
_SIGNIFICANCE = 0.001


def bloom_filter(images: Pixels) -> BloomFilter:
    """Of [N, C, H, W] model inputs. Of a large set, it keeps those whose hash is low."""
    sampled = min(1.0, _MOST_IMAGES / len(images))
    bits = np.zeros(8 * -(-_BITS_PER_IMAGE * min(len(images), _MOST_IMAGES) // 8), bool)
    bits[_places(images, sampled, len(bits))] = True
    return BloomFilter(bits=np.packbits(bits).tobytes().hex(), sampled=sampled)


def trained_share(known: BloomFilter | None, images: Pixels) -> float | None:
    """An estimate of the share of these images that are in the filter; 0 where chance could explain the matches."""
    from scipy.stats import binom

    if known is None:
        return None
    bits = np.unpackbits(np.frombuffer(bytes.fromhex(known.bits), np.uint8))
    matches, chance = bits[_places(images, known.sampled, len(bits))], bits.mean()
    if binom.sf(int(matches.sum()) - 1, len(matches), chance) > _SIGNIFICANCE:
        return 0.0
    return float((matches.mean() - chance) / (1 - chance))


def _places(images: Pixels, sampled: float, size: int) -> NDArray[np.uint32]:
    digests = b"".join(hashlib.sha256(image.tobytes()).digest()[:8] for image in images)
    draws, places = np.frombuffer(digests, "<u4").reshape(-1, 2).T
    return places[draws / 2**32 < sampled] % size
