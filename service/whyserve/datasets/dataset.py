"""A labelled data set in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyserve.core.errors import DataError, quoted
from whyserve.core.types import NO_FINDING, Indices, Values
from whyserve.model.metrics.findings import UNKNOWN
from whyserve.model.tasks import SINGLE_LABEL, MultiLabel, Task

Texts = NDArray[np.str_]

# How spreadsheets and their users write "no value", in lower case.
MISSING = frozenset({"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "#value!", "#ref!"})

PARTS = ("train", "validation", "test")
PART_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class Dataset:
    images: Values  # [N, C, *space]: the model's inputs, as floats or as bytes. `as_floats` takes both.
    labels: Indices  # [N], into `classes`; or for several findings an image, [N, classes] of 1, 0 and UNKNOWN
    classes: tuple[str, ...]
    names: Texts  # [N], for messages and reports
    groups: Texts | None = None  # [N]: patients or lesions, which a split keeps whole
    parts: Texts | None = None  # [N] of PARTS, where the source brings its own split
    metadata: dict[str, Texts] = field(default_factory=dict)  # column to [N]
    masks: NDArray[np.bool_] | None = None  # [N, H, W]: the lesions' outlines, blank where an image has none
    unreadable: tuple[str, ...] = ()  # what was left out, and why
    notes: tuple[str, ...] = ()  # how the source was understood

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def is_multi_label(self) -> bool:
        return self.labels.ndim == 2

    @property
    def task(self) -> Task:
        """What the labels ask of a model."""
        return MultiLabel(self.classes) if self.is_multi_label else SINGLE_LABEL

    @cached_property
    def indicators(self) -> Indices:
        """[N, classes] of 1, 0 and UNKNOWN, whatever the task."""
        if self.is_multi_label:
            return self.labels
        return (self.labels[:, None] == np.arange(len(self.classes))).astype(np.int8)

    @cached_property
    def strata(self) -> Indices:
        """[N]: what splits and samples are balanced by. An image's class; or its rarest finding, else len(classes)."""
        if not self.is_multi_label:
            return self.labels
        present = self.labels == 1
        return np.where(present.any(1), np.where(present, self.counts(), np.inf).argmin(1), len(self.classes))

    def stratum_name(self, stratum: int) -> str:
        return (*self.classes, "none of these")[stratum]

    def label_text(self, row: int) -> str:
        return "|".join(self.classes[at] for at in np.flatnonzero(self.indicators[row] == 1)) or NO_FINDING

    def select(self, rows: NDArray[Any]) -> "Dataset":
        """The rows that these indices, or this mask, pick."""
        return Dataset(
            images=self.images[rows],
            labels=self.labels[rows],
            classes=self.classes,
            names=self.names[rows],
            groups=None if self.groups is None else self.groups[rows],
            parts=None if self.parts is None else self.parts[rows],
            metadata={column: values[rows] for column, values in self.metadata.items()},
            masks=None if self.masks is None else self.masks[rows],
        )

    def in_classes(self, model: str, labels: Sequence[str]) -> "Dataset":
        """Renumbered to a model's labels, by name: the data may have fewer, or another order or case."""
        places = [place_of(name, labels) for name in self.classes]
        if unknown := [name for name, place in zip(self.classes, places, strict=True) if place is None]:
            some = ", ".join(labels[:20]) + (", ..." if len(labels) > 20 else "")
            raise DataError(f"{model} has no class {quoted(unknown[0])}. Name the data's classes as it does: {some}.")
        indices = np.array(places)
        if not self.is_multi_label:
            return replace(self, labels=indices[self.labels], classes=tuple(labels))
        table = np.full((len(self), len(labels)), UNKNOWN, np.int8)
        table[:, indices] = self.labels
        return replace(self, labels=table, classes=tuple(labels))

    def one_per_group(self, rows: Indices) -> Indices:
        """The first of these rows from each patient, in their order."""
        return rows if self.groups is None else rows[np.sort(np.unique(self.groups[rows], return_index=True)[1])]

    def counts(self) -> list[int]:
        if self.is_multi_label:
            return (self.labels == 1).sum(0).tolist()
        return np.bincount(self.labels, minlength=len(self.classes)).tolist()

    def balanced_rows(self, count: int, seed: int) -> Indices:
        """Up to `count` different rows, drawn from the strata in turn."""
        order = np.random.default_rng(seed).permutation(len(self))
        turn = np.empty(len(self), int)
        for stratum in np.unique(self.strata):
            members = self.strata[order] == stratum
            turn[members] = np.arange(members.sum())
        return order[np.argsort(turn, kind="stable")[:count]]


def place_of(name: str, labels: Sequence[str]) -> int | None:
    """The label that is spelt so, or else the only one that differs from it in no more than case."""
    if name in labels:
        return labels.index(name)
    alike = [at for at, label in enumerate(labels) if label.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None


def encode_labels(labels: list[str]) -> tuple[Indices, tuple[str, ...]]:
    """Number the labels in sorted order, with whole numbers first and by value."""
    classes = sorted(set(labels), key=lambda name: (0, int(name), name) if name.isdecimal() else (1, 0, name))
    index = {name: number for number, name in enumerate(classes)}
    return np.array([index[label] for label in labels]), tuple(classes)
