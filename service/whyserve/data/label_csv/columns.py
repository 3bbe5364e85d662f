"""Which column of a label table is which. Where that is unclear, it asks."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from whyserve.data.label_csv.table import Table, key
from whyserve.errors import DataError, quoted

_LABEL_HEADINGS = re.compile(r"(label|class|diagnosis|dx|target|category|finding)(s|es|name)?")
# In order of preference: a patient contains lesions, so it is the safer group.
_GROUP_HEADINGS = [re.compile(rf"{word}(id|no|nr|number)?") for word in ("patient", "subject", "group", "lesion")]
_BITS = {"": 0, "false": 0, "true": 1}
_ONE_HOT_SHARE = 0.75


@dataclass(frozen=True)
class Columns:
    image: int
    labels: tuple[int, ...]  # one, or several that are one-hot
    group: int | None
    part: int | None
    metadata: dict[str, int]


def plain(cell: str) -> str:
    """A whole number without the decimals that a spreadsheet adds: 1.0 and 1,0 are 1."""
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", cell)


def bit(cell: str) -> int | None:
    """0 or 1, however it is spelled; None for anything else."""
    try:
        return {0.0: 0, 1.0: 1}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _BITS.get(cell.casefold())


def assign(table: Table, names_image: Callable[[str], bool], label: str | None, group: str | None) -> Columns:
    """`label` and `group` are the user's choices; `label` may list one-hot columns with commas."""
    every = range(len(table.header))
    group_at = _named(table, group, "--group-column") if group else _usual_group(table)
    # Small numbers in a label column can pass for file names, but not for as many different ones.
    image = max(every, key=lambda at: (len(set(filter(names_image, table.column(at)))), at != group_at))
    rest = [at for at in every if at not in (image, group_at) and any(table.column(at))]
    part = next((at for at in rest if key(table.header[at]) == "split"), None)
    if label is None:
        labels = _usual_labels(table, [at for at in rest if at != part])
    else:
        wanted = [label] if key(label) in map(key, table.header) else label.split(",")
        labels = tuple(_named(table, name, "--label-column") for name in wanted)
    if group is None and group_at in labels:  # A column headed "group" can hold the diagnosis.
        group_at = None
    metadata: dict[str, int] = {}
    for at in rest:
        if at not in (*labels, part) and (heading := table.header[at]):
            metadata[f"{heading} (column {at + 1})" if heading in metadata else heading] = at
    return Columns(image, labels, group_at, part, metadata)


def _headings(table: Table, columns: list[int] | range | tuple[int, ...]) -> str:
    return ", ".join(quoted(table.header[at]) for at in columns)


def _named(table: Table, name: str, flag: str) -> int:
    found = [at for at, heading in enumerate(table.header) if key(heading) == key(name)]
    if len(found) != 1:
        every = _headings(table, range(len(table.header)))
        raise DataError(f"{flag} {quoted(name)} matches {len(found)} of the columns, which are {every}.")
    return found[0]


def _usual_group(table: Table) -> int | None:
    found = (
        at for usual in _GROUP_HEADINGS for at, heading in enumerate(table.header) if usual.fullmatch(key(heading))
    )
    return next(found, None)


def _usual_labels(table: Table, rest: list[int]) -> tuple[int, ...]:
    choices = [(at,) for at in rest if _LABEL_HEADINGS.fullmatch(key(table.header[at]))] or _one_hot(table, rest)
    if not choices and len(rest) == 1:
        return (rest[0],)
    if len(choices) != 1:
        candidates = " or ".join(_headings(table, choice) for choice in choices) or f"one of {_headings(table, rest)}"
        raise DataError(
            f"The labels could be {candidates}. Name their column with --label-column."
            if rest
            else "The table has no column of labels. Name it with --label-column, or use class folders without it."
        )
    return choices[0]


def _one_hot(table: Table, rest: list[int]) -> list[tuple[int, ...]]:
    """The runs of 0/1 columns that put a single 1 in the most rows. Others beside them are metadata."""
    bits = {at: [bit(cell) for cell in table.column(at)] for at in rest}
    binary = [at for at in rest if 1 in bits[at] and bits[at].count(None) <= (1 - _ONE_HOT_SHARE) * len(table.rows)]
    totals = np.cumsum([[0] * len(table.rows), *([each or 0 for each in bits[at]] for at in binary)], 0)
    runs = {
        tuple(binary[start:stop]): int((totals[stop] - totals[start] == 1).sum())
        for start in range(len(binary))
        for stop in range(start + 2, len(binary) + 1)
    }
    good = {run: rows for run, rows in runs.items() if rows >= _ONE_HOT_SHARE * len(table.rows)}
    # A run is a rival unless a better one overlaps it.
    return [run for run in good if not any(good[other] > good[run] and set(other) & set(run) for other in good)]
