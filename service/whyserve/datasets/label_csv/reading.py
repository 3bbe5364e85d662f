"""A label table's rows to a data set."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

from whyserve.core.errors import DataError, quoted
from whyserve.core.types import Progress, TaskName
from whyserve.datasets.dataset import MISSING, PART_NAMES, Dataset
from whyserve.datasets.files import LabelledFile, read_entries
from whyserve.datasets.label_csv.columns import Columns, assign, bit, plain, presence
from whyserve.datasets.label_csv.lookup import FileIndex
from whyserve.datasets.label_csv.table import Row, Table, read_table
from whyserve.datasets.labels import quantity, refuse_thousands, value_names
from whyserve.datasets.stack import ImageStack
from whyserve.model.metrics.findings import UNKNOWN

_NAMES_SHOWN = 10


class _BadRowError(Exception):
    """One row cannot be used."""


def read_labelled(
    root: Path,
    path: Path,
    label_column: str | None,
    group_column: str | None,
    task: TaskName | None,
    stack: ImageStack,
    progress: Progress,
) -> Dataset:
    """Every row becomes an image of the data set or an entry of its `unreadable`."""
    files = FileIndex(root, stack.read_options)

    def names_image(cell: str) -> bool:
        return bool(files.find(cell))

    table = read_table(path, names_image)
    columns = assign(table, names_image, label_column, group_column, task)
    if columns.task == "regression":
        for at in columns.labels:
            refuse_thousands(table.column(at))
    by_file: dict[Path, dict[int, LabelledFile]] = defaultdict(dict)
    problems = []
    for row in table.rows:
        try:
            entry = _entry(row, table, columns, files)
            by_file[entry.path][row.line] = entry
        except _BadRowError as error:
            problems.append(f"{path.name}, line {row.line}: {error}")
    entries = []
    for rows in by_file.values():
        first = next(iter(rows.values()))
        if len({(entry.label, entry.group, entry.part) for entry in rows.values()}) > 1:
            problems.append(f"{path.name}, lines {' and '.join(map(str, rows))}: they disagree about {first.name}")
        else:  # An image may have a row for each of its lesions.
            masks = dict.fromkeys(mask for entry in rows.values() for mask in entry.masks)
            entries.append(replace(first, masks=tuple(masks)))
    findings = () if columns.task == "single_label" else tuple(table.header[at] for at in columns.labels)
    findings = value_names(1) if findings == ("",) and columns.task == "regression" else findings
    if "" in findings or len(set(findings)) < len(findings):
        raise DataError(f"A column of labels in {path} has no heading, or another's. Give each its own.")
    _refuse_case_twins(set(findings) or {str(entry.label) for entry in entries}, path)
    data = read_entries(sorted(entries, key=lambda entry: entry.name), stack, progress, problems, findings)
    return replace(data, notes=tuple(_notes(table, columns, files, path)))


def _entry(row: Row, table: Table, columns: Columns, files: FileIndex) -> LabelledFile:
    if len(row.cells) > len(table.header):
        raise _BadRowError(f"it has {len(row.cells)} cells, and the header {len(table.header)}")
    cells = row.cells + [""] * (len(table.header) - len(row.cells))
    found = files.find(cells[columns.image])
    if len(found) != 1:
        raise _BadRowError(f"{len(found) or 'no'} files match {quoted(cells[columns.image])}")
    name = found[0].relative_to(files.root).as_posix()
    label = _label([cells[at] for at in columns.labels], table, columns, name)
    part = None if columns.part is None else PART_NAMES.get(cells[columns.part].lower())
    if columns.part is not None and part is None:
        raise _BadRowError(f"the split of {name} is not train, validation or test")
    group = None if columns.group is None else _group(cells[columns.group]) or f"alone: {name}"
    masks = files.masks.get(found[0], ()) if columns.mask is None else _masks(cells[columns.mask], files, name)
    metadata = {heading: cells[at] for heading, at in columns.metadata.items()}
    return LabelledFile(found[0], name, label, group, part, metadata, masks)


def _masks(cell: str, files: FileIndex, name: str) -> tuple[Path, ...]:
    if cell.casefold() in MISSING:
        return ()
    if len(found := files.find(cell, is_mask=True)) != 1 or found[0] == files.root / name:
        raise _BadRowError(f"{quoted(cell)} does not name one file that can be the mask of {name}")
    return (found[0],)


def _label(cells: list[str], table: Table, columns: Columns, name: str) -> str | tuple[float, ...]:
    if columns.task == "regression":
        if len(numbers := tuple(each for each in map(quantity, cells) if each is not None)) < len(cells):
            raise _BadRowError(f"{name} needs a number, with no unit, in each value's column")
        return numbers
    if columns.task == "multi_label":
        values = tuple(value for value in map(presence, cells) if value is not None)
        if len(values) < len(cells):
            raise _BadRowError(f"{name} needs 1, 0, -1 or a blank in each finding's column")
        return values
    if len(cells) == 1:
        if (label := plain(cells[0])).casefold() in MISSING:
            raise _BadRowError(f"{name} has no label")
        return label
    bits = [bit(cell) for cell in cells]
    if None in bits or bits.count(1) != 1:
        hint = "" if None in bits else " (if images have any number of findings, train with --task multi_label)"
        raise _BadRowError(f"{name} needs one 1 and otherwise 0 in the class columns{hint}")
    return table.header[columns.labels[bits.index(1)]]


def _group(cell: str) -> str:
    """Spellings of one patient must not part: P7 and p7, or 007, 7 and 7.00E+00. Empty if the cell is."""
    text = plain(unicodedata.normalize("NFKC", cell)).casefold()
    if re.fullmatch(r"\d([.,]\d+)?e\+\d\d?", text):
        text = f"{Decimal(text.replace(',', '.')).normalize():f}"
    return "" if text in MISSING else (text.lstrip("0") or "0") if text.isdecimal() else text


def _refuse_case_twins(labels: set[str], path: Path) -> None:
    seen: dict[str, str] = {}
    for label in sorted(labels):
        if (other := seen.setdefault(label.casefold(), label)) != label:
            raise DataError(f"{path} has both {quoted(other)} and {quoted(label)} as labels. Spell each class one way.")


def _notes(table: Table, columns: Columns, files: FileIndex, path: Path) -> list[str]:
    roles = {"images": [columns.image], "labels": columns.labels, "groups": [columns.group], "split": [columns.part]}
    roles["masks"] = [columns.mask]
    used = {
        role: [table.header[at] or f"column {at + 1}" for at in ats if at is not None] for role, ats in roles.items()
    }
    used["metadata"] = list(columns.metadata)
    notes = [f"{path.name}: " + "; ".join(f"{role} from {', '.join(names)}" for role, names in used.items() if names)]
    if columns.task == "regression":
        notes.append("Regression: the labels are a quantity.")
    elif columns.task == "multi_label":
        notes.append("Multi-label: 1 is present, and 0 and blank are absent. -1 is uncertain, and is left out.")
    elif set(map(presence, table.column(columns.labels[0]))) == {1, 0, UNKNOWN}:
        notes.append("Warning: -1 counts as a class. If it means uncertain, train with --task multi_label.")
    cells = [*table.column(columns.image), *([] if columns.mask is None else table.column(columns.mask))]
    named = {found for cell in cells for found in files.find(cell)}
    named |= {mask for image in named for mask in files.masks.get(image, ())}
    if unlisted := [
        image.relative_to(files.root).as_posix() for image in files.images if named.isdisjoint([image, *image.parents])
    ]:
        more = ", ..." if len(unlisted) > _NAMES_SHOWN else ""
        notes.append(
            f"{len(unlisted)} images have no row, and are not used: {', '.join(unlisted[:_NAMES_SHOWN])}{more}"
        )
    if columns.group is not None and (alone := sum(not _group(cell) for cell in table.column(columns.group))):
        notes.append(f"{alone} rows have no group; each counts as a group of its own.")
    return notes
