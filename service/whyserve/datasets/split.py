"""Splitting a data set so that no group stands on two sides."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from whyserve.core.errors import DataError, quoted
from whyserve.core.types import Indices
from whyserve.datasets.dataset import PARTS, Dataset, Texts


@dataclass(frozen=True)
class Split:
    train: Dataset
    validation: Dataset
    test: Dataset

    @classmethod
    def of(cls, data: Dataset, parts: Texts) -> "Split":
        return cls(*(data.select(parts == part) for part in PARTS))


def split(data: Dataset, test_fraction: float, validation_fraction: float, seed: int) -> Split:
    return Split.of(data, assign_parts(data, test_fraction, validation_fraction, seed))


def assign_parts(data: Dataset, test_fraction: float, validation_fraction: float, seed: int) -> Texts:
    """[N] of PARTS. Keep the parts that the source gives, and draw those that it lacks from its training images."""
    groups = np.arange(len(data)).astype(str) if data.groups is None else data.groups
    parts = np.full(len(data), "train", "U10") if data.parts is None else data.parts.astype("U10")
    refuse_leaks(groups, parts)
    fractions = {"test": test_fraction, "validation": validation_fraction}
    missing = {part: fraction for part, fraction in fractions.items() if part not in parts}
    for members in _strata(data, groups, parts, seed):
        total = sum(map(len, members))
        for part, fraction in missing.items():
            taken = 0
            # Take a group while that brings the count nearer the goal; training keeps at least one.
            while len(members) > 1 and taken + len(members[-1]) / 2 <= fraction * total:
                rows = members.pop()
                parts[rows] = part
                taken += len(rows)
    return parts


def refuse_leaks(groups: Texts, parts: Texts) -> None:
    first: dict[str, str] = {}
    for group, part in zip(groups.tolist(), parts.tolist(), strict=True):
        if first.setdefault(group, part) != part:
            raise DataError(
                f"Group {quoted(group)} is in both {first[group]} and {part}, which would inflate the scores. "
                "Move it to one side, or merge the parts and let whyserve split them."
            )


def _strata(data: Dataset, groups: Texts, parts: Texts, seed: int) -> list[list[list[int]]]:
    """Per class, its groups' rows in a seeded order. A group of several classes counts for its rarest."""
    rows_of: dict[str, list[int]] = defaultdict(list)
    for row in np.flatnonzero(parts == "train").tolist():
        rows_of[str(groups[row])].append(row)
    counts, labels = np.bincount(data.strata).tolist(), data.strata.tolist()
    strata: dict[int, list[list[int]]] = defaultdict(list)
    # A hash, unlike a shuffle, gives the same order whatever the order of the rows or NumPy's version.
    for group in sorted(rows_of, key=lambda name: hashlib.sha256(ascii((seed, name)).encode()).digest()):
        rows = rows_of[group]
        strata[min((counts[labels[row]], labels[row]) for row in rows)[1]].append(rows)
    return list(strata.values())


def assign_folds(data: Dataset, count: int, seed: int) -> Indices:
    """[N]: each image's fold of a cross-validation. Each group goes to the fold that has the least of its class."""
    groups = np.arange(len(data)).astype(str) if data.groups is None else data.groups
    folds, sizes = np.zeros(len(data), int), np.zeros(count, int)
    for members in _strata(data, groups, np.full(len(data), "train"), seed):
        own = np.zeros(count, int)
        for rows in sorted(members, key=len, reverse=True):
            folds[rows] = fold = np.lexsort((sizes, own))[0]
            own[fold] += len(rows)
            sizes[fold] += len(rows)
    return np.unique(folds, return_inverse=True)[1]
