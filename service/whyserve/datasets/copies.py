"""Finding images that copy each other, exactly or nearly, so that a split keeps them on one side."""

import hashlib
from dataclasses import replace

import numpy as np
import scipy
from skimage.transform import resize_local_mean

from whyserve.core.types import Floats, Indices, Rows, as_floats, slices
from whyserve.datasets.dataset import PARTS, Dataset, Texts
from whyserve.datasets.split import refuse_leaks

_SIDES = {2: 32, 3: 12}  # of a thumbnail, by its axes
_BROAD = 1.5  # σ of the blur that is taken off a thumbnail, since all scans of one organ share their broad shapes
_LEAST_CORRELATION = 0.6
_NEIGHBOUR = 20
# A pair's distance, as a share of the distance to either one's twentieth neighbour. The first limit that does not
# chain the data set together holds.
_LIMITS = (0.3, 0.2, 0.1, 0.0)
_LARGEST_CHAIN = 0.2  # as a share of the images
_PAIRS_AT_ONCE = 2**23


def with_copies_joined(data: Dataset) -> tuple[Dataset, list[str]]:
    """The data with copies in one group, and what to tell the user.

    In a split that the data brings, such a group goes to the earliest of its parts, so that no copy is held out.
    """
    patients = np.arange(len(data)).astype(str) if data.groups is None else data.groups
    if data.parts is not None:
        refuse_leaks(patients, data.parts)
    names, members = np.unique(patients, return_inverse=True)
    found, ratios = find_copies(data.images)
    for limit in _LIMITS:
        pairs = found[(ratios <= limit) & (members[found[:, 0]] != members[found[:, 1]])]
        links = scipy.sparse.coo_array((np.ones(len(pairs)), members[pairs].T), (len(names), len(names)))
        joined = scipy.sparse.csgraph.connected_components(links, directed=False)[1]
        if np.bincount(joined[members]).max() <= max(_LARGEST_CHAIN * len(data), 2 * np.bincount(members).max()):
            break
    if not len(pairs):
        return data, []
    first = np.unique(joined, return_index=True)[1]  # A group that joins no other keeps its name, and so its part.
    groups, parts = names[first][joined][members], _earliest(data.parts, joined[members])
    return replace(data, groups=groups, parts=parts), _notes(data, pairs, parts)


def find_copies(images: Rows) -> tuple[Indices, Floats]:
    """[pairs, 2] rows, and how near each pair is: 0 for identical images, and up to the first of `_LIMITS`.

    Nearness is relative, as in Lowe's ratio test, since some kinds of scan are far more alike than others.
    A mirrored copy counts, and blank images do not.
    """
    details = np.empty((len(images), *[_SIDES[len(images.shape) - 2]] * (len(images.shape) - 2)), np.float32)
    firsts: dict[bytes, int] = {}
    identical = []
    for row, image in enumerate(images):
        details[row] = _detail(image, details.shape[1:])
        if np.ptp(image) and (first := firsts.setdefault(hashlib.sha256(image.tobytes()).digest(), row)) != row:
            identical.append((first, row))
    rows = np.array(list(firsts.values()), int)
    near, ratios = _near_pairs(details[rows])
    pairs = np.concatenate([np.array(identical, int).reshape(-1, 2), rows[near]])
    return pairs, np.concatenate([np.zeros(len(identical)), ratios])


def _detail(image: Floats, size: tuple[int, ...]) -> Floats:
    """A grey thumbnail without its broad shapes, of length 1."""
    thumbnail = resize_local_mean(as_floats(image).mean(0), size)
    detail = thumbnail - scipy.ndimage.gaussian_filter(thumbnail, _BROAD)
    return detail / (np.linalg.norm(detail) or 1)


def _near_pairs(details: Floats) -> tuple[Indices, Floats]:
    if (count := len(details)) < 4:
        return np.zeros((0, 2), int), np.zeros(0)
    vectors, rank = details.reshape(count, -1), int(np.clip(count // 4, 2, _NEIGHBOUR))
    neighbours, distances = np.empty((count, rank), int), np.empty((count, rank))
    for part in slices(count, max(1, _PAIRS_AT_ONCE // count)):
        mirrored = details[part, ..., ::-1].reshape(-1, vectors.shape[1])
        apart = 1 - np.maximum(vectors[part] @ vectors.T, mirrored @ vectors.T)
        np.fill_diagonal(apart[:, part], np.inf)
        neighbours[part] = np.argpartition(apart, rank - 1)[:, :rank]
        distances[part] = np.take_along_axis(apart, neighbours[part], 1)
    usual = distances.max(1).clip(1e-6)
    ratios = distances.clip(1e-6) / np.minimum(usual[:, None], usual[neighbours])
    is_near = (ratios <= _LIMITS[0]) & (distances <= 1 - _LEAST_CORRELATION) & (neighbours > np.arange(count)[:, None])
    return np.column_stack([np.nonzero(is_near)[0], neighbours[is_near]]), ratios[is_near]


def _earliest(parts: Texts | None, groups: Indices) -> Texts | None:
    if parts is None:
        return None
    earliest = np.full(groups.max() + 1, len(PARTS))
    np.minimum.at(earliest, groups, [PARTS.index(part) for part in parts.tolist()])
    return np.array(PARTS)[earliest[groups]]


def _notes(data: Dataset, pairs: Indices, parts: Texts | None) -> list[str]:
    def some(rows: Indices) -> str:
        return f"{len(rows)}, such as {data.names[rows[0, 0]]} and {data.names[rows[0, 1]]}"

    across = " of different patients" * (data.groups is not None)
    notes = [
        f"Pairs of identical or near duplicate images{across}: {some(pairs)}. Each stays on one side of the split."
    ]
    differ = (data.labels[pairs[:, 0]] != data.labels[pairs[:, 1]]).reshape(len(pairs), -1).any(1)
    if differ.any():
        notes.append(f"Warning: pairs of duplicates with different labels: {some(pairs[differ])}. Check those labels.")
    if moved := np.count_nonzero(parts != data.parts):
        notes.append(
            f"Warning: the data's own split has copies on two sides, which would inflate the scores. {moved} held-out "
            "images were moved to their copies' side. --set join_copies=false keeps the split as it is."
        )
    return notes
