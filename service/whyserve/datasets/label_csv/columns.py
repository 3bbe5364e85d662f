"""Which column of a label table is which. Where that is unclear, it asks."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from whyserve.core.errors import DataError, quoted
from whyserve.core.types import TaskName
from whyserve.datasets.label_csv.table import Table, key
from whyserve.datasets.labels import are_measured, quantity
from whyserve.model.metrics.findings import UNKNOWN

_LABEL_HEADINGS = re.compile(r"(label|class|diagnosis|dx|target|category|finding)(s|es|name)?")
_LIST_HEADINGS = re.compile(r"findinglabels?")  # as in ChestX-ray14
# In order of preference: a patient contains lesions, so it is the safer group.
_GROUP_HEADINGS = [re.compile(rf"{word}(id|no|nr|number)?") for word in ("patient", "subject", "group", "lesion")]
_MASK_HEADINGS = re.compile(r"(mask|segmentation|outline)s?(path|file|filename|name)?")
_BITS = {"": 0, "false": 0, "true": 1}
_BLANKS = {"na", "nan", "null"}  # as R, pandas and SQL write a blank back out
_ONE_HOT_SHARE = 0.75


@dataclass(frozen=True)
class Columns:
    image: int
    labels: tuple[int, ...]  # one, several that are one-hot, or one for each finding or value
    task: TaskName
    group: int | None
    part: int | None
    mask: int | None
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


def presence(cell: str) -> int | None:
    """A finding's cell, as CheXpert writes it: 1, 0, -1 for uncertain, and blank where the report does not name it."""
    if re.fullmatch(r"[-−]1([.,]0*)?([eE][-+]?0+)?", cell):
        return UNKNOWN
    return 0 if cell.casefold() in _BLANKS else bit(cell)


def assign(
    table: Table, names_image: Callable[[str], bool], label: str | None, group: str | None, task: TaskName | None
) -> Columns:
    """`label`, `group` and `task` are the user's choices; `label` may list several columns with commas."""
    every = range(len(table.header))
    group_at = _named(table, group, "--group-column") if group else _usual_group(table)
    # Small numbers in a label column can pass for file names, but not for as many different ones.
    files = [len(set(filter(names_image, table.column(at)))) for at in every]
    masks = [at for at in every if _MASK_HEADINGS.fullmatch(key(table.header[at]))]
    image = max(every, key=lambda at: (files[at] * (at not in masks), at != group_at))
    mask = next((at for at in masks if at != image and any(_is_file(cell) for cell in table.column(at))), None)
    rest = [at for at in every if at not in (image, group_at, mask) and any(table.column(at))]
    part = next((at for at in rest if key(table.header[at]) == "split"), None)
    if label is None:
        labels = _usual_labels(table, [at for at in rest if at != part], task)
    else:
        wanted = [label] if key(label) in map(key, table.header) else label.split(",")
        labels = tuple(_named(table, name, "--label-column") for name in wanted)
    if group is None and group_at in labels:  # A column headed "group" can hold the diagnosis.
        group_at = None
    metadata: dict[str, int] = {}
    for at in rest:
        if at not in (*labels, part) and (heading := table.header[at]):
            metadata[f"{heading} (column {at + 1})" if heading in metadata else heading] = at
    return Columns(image, labels, _task(table, labels, task), group_at, part, mask, metadata)


def _is_file(cell: str) -> bool:
    """Whether a cell names a file. A yes or a 1 says only that there is a mask."""
    return bool(re.search(r"\.[a-z]{3,5}$|mask|segmentation", cell, re.IGNORECASE))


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


def _usual_labels(table: Table, rest: list[int], task: TaskName | None) -> tuple[int, ...]:
    def headed(usual: re.Pattern[str]) -> list[tuple[int, ...]]:
        return [(at,) for at in rest if usual.fullmatch(key(table.header[at]))]

    if task == "regression":
        numeric: list[tuple[int, ...]] = [
            (at,) for at in rest if len(set(map(quantity, table.column(at))) - {None}) > 2
        ]
        choices = [each for each in headed(_LABEL_HEADINGS) if each in numeric] or numeric
    else:
        choices = headed(_LABEL_HEADINGS) or headed(_LIST_HEADINGS) or _label_sets(table, rest, task)
    if not choices and len(rest) == 1:
        for at, heading in enumerate(table.header):
            if _LABEL_HEADINGS.fullmatch(key(heading)) and not any(table.column(at)):
                raise DataError(f"The column {quoted(heading)} is empty. Fill it, or name another with --label-column.")
        return (rest[0],)
    if len(choices) != 1:
        candidates = " or ".join(_headings(table, choice) for choice in choices) or f"one of {_headings(table, rest)}"
        raise DataError(
            f"The labels could be {candidates}. Name their column with --label-column, or for several findings "
            "an image, their columns as a,b,c."
            if rest
            else "The table has no column of labels. Name it with --label-column, or use class folders without it."
        )
    return choices[0]


def _label_sets(table: Table, rest: list[int], task: TaskName | None) -> list[tuple[int, ...]]:
    """The one-hot columns, or else those of findings."""
    runs, findings = _one_hot(table, rest), tuple(at for at in rest if _could_be_finding(table, at))
    if task == "multi_label" and findings:
        return [findings]
    if task or len(findings) < 2 or any(_one_hot_rows(table, run) == len(table.rows) for run in runs):
        return runs
    # Two columns such as smoker and sex are not the labels of a table that is mostly something else.
    return [findings] if _has_unknowns(table, findings) or (not runs and 2 * len(findings) > len(rest)) else runs


def _task(table: Table, labels: tuple[int, ...], task: TaskName | None) -> TaskName:
    """Single-label stands for one text an image, which may yet turn out to list findings."""
    if task == "regression" or (not task and all(are_measured(list(map(quantity, table.column(at)))) for at in labels)):
        return "regression"
    return "multi_label" if _are_findings(table, labels, task) else "single_label"


def _are_findings(table: Table, labels: tuple[int, ...], task: TaskName | None) -> bool:
    if task == "single_label" or not any(_could_be_finding(table, at) for at in labels):
        return False
    if task == "multi_label":
        return True
    if len(labels) == 1:  # With no blanks, -1 is as likely to name a class.
        return _has_unknowns(table, labels) and "" in table.column(labels[0])
    return _has_unknowns(table, labels) or _one_hot_rows(table, labels) < _ONE_HOT_SHARE * len(table.rows)


def _could_be_finding(table: Table, at: int) -> bool:
    """A few other cells are slips in their rows. Many whole numbers are a count or a grade."""
    cells = table.column(at)
    others = [cell for cell in cells if presence(cell) is None]
    is_number = any(plain(cell).isdecimal() for cell in others)
    return 1 in map(presence, cells) and len(others) <= (1 - _ONE_HOT_SHARE) * len(cells) and not is_number


def _has_unknowns(table: Table, columns: tuple[int, ...]) -> bool:
    return any(UNKNOWN in map(presence, table.column(at)) for at in columns)


def _one_hot_rows(table: Table, columns: tuple[int, ...]) -> int:
    return int((np.sum([[bit(cell) or 0 for cell in table.column(at)] for at in columns], 0) == 1).sum())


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
