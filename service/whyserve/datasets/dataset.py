"""A labelled data set."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyserve.core.errors import DataError, quoted
from whyserve.core.types import Indices, Rows, Values
from whyserve.datasets.disk_array import DiskArray
from whyserve.model.tasks import Classification, Task, task_for

Texts = NDArray[np.str_]

# How spreadsheets and their users write "no value", in lower case.
_ERRORS = ("#n/a", "#value!", "#ref!", "#div/0!", "#name?", "#num!", "#null!")
MISSING = frozenset({"", "-", "?", "na", "n/a", "nan", "null", *_ERRORS})

PARTS = ("train", "validation", "test")
PART_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class Dataset:
    images: Rows  # [N, C, *space]: the model's inputs, as floats or as bytes. `as_floats` takes both.
    labels: Values  # the truth, in its task's form: [N] classes, [N, classes] of 1, 0 and UNKNOWN, or [N, values]
    classes: tuple[str, ...]  # or the values' names
    names: Texts  # [N], for messages and reports
    groups: Texts | None = None  # [N]: patients or lesions, which a split keeps whole
    parts: Texts | None = None  # [N] of PARTS, where the source brings its own split
    metadata: dict[str, Texts] = field(default_factory=dict)  # column to [N]
    masks: Rows | None = None  # [N, *space]: the lesions' outlines, blank where an image has none
    source_size: tuple[int, ...] | None = None  # how many of its file's pixels a typical input spans, on each axis
    unreadable: tuple[str, ...] = ()  # what was left out, and why
    notes: tuple[str, ...] = ()  # how the source was understood

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def task(self) -> Task:
        """What the labels ask of a model."""
        return task_for(self.classes, self.labels)

    @property
    def is_multi_label(self) -> bool:
        return self.task.name == "multi_label"

    @cached_property
    def indicators(self) -> Indices:
        """[N, classes] of 1, 0 and UNKNOWN, for any task with classes."""
        assert isinstance(self.task, Classification)
        return self.task.indicators(self.labels, len(self.classes))

    @cached_property
    def strata(self) -> Indices:
        """[N]: what splits and samples are balanced by, such as an image's class."""
        return self.task.strata(self.labels)

    @property
    def patients(self) -> NDArray[Any]:
        """[N]: what intervals are drawn over. Without groups, each image counts as a patient."""
        return np.arange(len(self)) if self.groups is None else self.groups

    def stratum_name(self, stratum: int) -> str:
        return self.task.stratum_name(self.classes, stratum)

    def label_text(self, row: int) -> str:
        return self.task.truth_in_words(self.classes, self.labels[row])

    def select(self, rows: NDArray[Any]) -> "Dataset":
        """The rows that these indices, or this mask, pick."""
        return Dataset(
            images=_subset(self.images, rows),
            labels=self.labels[rows],
            classes=self.classes,
            names=self.names[rows],
            groups=None if self.groups is None else self.groups[rows],
            parts=None if self.parts is None else self.parts[rows],
            metadata={column: values[rows] for column, values in self.metadata.items()},
            masks=None if self.masks is None else _subset(self.masks, rows),
            source_size=self.source_size,
        )

    def in_classes(self, model: str, labels: Sequence[str]) -> "Dataset":
        """Renumbered to a model's labels, by name: the data may have fewer, or another order or case."""
        places = [place_of(name, labels) for name in self.classes]
        if len(labels) == len(places) == 1 and not isinstance(self.task, Classification):  # One value needs no name.
            places = [0]
        if unknown := [name for name, place in zip(self.classes, places, strict=True) if place is None]:
            some = ", ".join(labels[:20]) + (", ..." if len(labels) > 20 else "")
            raise DataError(f"{model} has no class {quoted(unknown[0])}. Name the data's classes as it does: {some}.")
        truth = self.task.renumbered(self.labels, [place or 0 for place in places], len(labels))
        return replace(self, labels=truth, classes=tuple(labels))

    def one_per_group(self, rows: Indices) -> Indices:
        """The first of these rows from each patient, in their order."""
        return rows if self.groups is None else rows[np.sort(np.unique(self.groups[rows], return_index=True)[1])]

    def balanced_rows(self, count: int, seed: int, strata: Indices | None = None) -> Indices:
        """Up to `count` different rows, drawn from the strata in turn: its own, unless others are given."""
        order, strata = np.random.default_rng(seed).permutation(len(self)), self.strata if strata is None else strata
        turn = np.empty(len(self), int)
        for stratum in np.unique(strata):
            members = strata[order] == stratum
            turn[members] = np.arange(members.sum())
        return order[np.argsort(turn, kind="stable")[:count]]


def _subset(values: Rows, rows: NDArray[Any]) -> Rows:
    return values.subset(rows) if isinstance(values, DiskArray) else values[rows]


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
