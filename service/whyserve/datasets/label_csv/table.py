"""CSV files as spreadsheets save them, to a header and rows of text."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from whyserve.core.errors import DataError
from whyserve.core.storage.text import read_text

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_DELIMITERS = ",;\t|"
_INVISIBLE = re.compile(r"[\0\u200b\ufeff]|\x1b\[[\d;]*m")
_ROWS_TO_JUDGE = 200
_IMAGE_HEADINGS = re.compile(r"(image|img|file|scan|isic|photo)s?(id|name|file|path|filename)?|path|name|id")


class Row(NamedTuple):
    line: int
    cells: list[str]  # without trailing empty ones


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[Row]

    def column(self, index: int) -> list[str]:
        return [row.cells[index] if index < len(row.cells) else "" for row in self.rows]


def key(heading: str) -> str:
    """A heading without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", heading.casefold())


def read_table(path: Path, names_image: Callable[[str], bool]) -> Table:
    """The delimiter and the header are found from the rows that name an image.

    A dialect sniffer cannot know those, and is misled by a title above the header or by decimal commas.
    """
    if path.read_bytes().startswith(_WORKBOOKS):
        raise DataError(f"{path} is a workbook. Save its sheet as CSV.")
    text = read_text(path, DataError)

    def images_named(delimiter: str) -> int:
        lines = text.splitlines()[:_ROWS_TO_JUDGE]
        rows = (next(csv.reader([line[:4096]], delimiter=delimiter, skipinitialspace=True), []) for line in lines)
        return sum(len(cells) > 1 and any(names_image(_clean(cell)) for cell in cells) for cells in rows)

    rows = _rows(text, max(_DELIMITERS, key=images_named), path)
    first = next((at for at, row in enumerate(rows) if len(row.cells) > 1 and any(map(names_image, row.cells))), None)
    if first is None:
        raise DataError(
            f"No row of {path} has both a label and the name of an image in its folder. "
            "It needs a column of file names, and commas, semicolons or tabs between the columns."
        )
    above = [at for at in range(first) if sum(map(bool, rows[at].cells)) > 1]
    if not above:
        if max(len(row.cells) for row in rows) > 2:
            raise DataError(f"{path} has no header. Add a first row that names its columns.")
        return Table(["", ""], rows[first:])
    # The rows just above the first image that exists may be rows whose images are missing.
    named = [at for at in above if any(_IMAGE_HEADINGS.fullmatch(key(cell)) for cell in rows[at].cells)]
    widest = max(len(rows[at].cells) for at in above)
    start = named[-1] if named else next(at for at in above if len(rows[at].cells) == widest)
    header = rows[start].cells
    return Table(header, [row for row in rows[start + 1 :] if row.cells != header])


def _rows(text: str, delimiter: str, path: Path) -> list[Row]:
    # Spaces after a closing quote are the one slip that strict parsing should forgive.
    text = re.sub(rf'" +(?=[{re.escape(delimiter)}\r\n]|$)', '"', text)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for raw in reader:
            cells = [_clean(cell) for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"Line {line} of {path} is not valid CSV ({error}). Check its quotation marks.") from None
    return rows


def _clean(cell: str) -> str:
    """A cell less stray spaces, invisible codes, and the ="..." with which spreadsheets protect leading zeros."""
    cell = " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", cell)).split())
    return re.sub(r'^="(.*)"$', r"\1", cell)
