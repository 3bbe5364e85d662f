"""The CSV file of `whyserve predict --out`. Each row is one line, written at once, so a killed run can go on."""

import csv
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from whyserve.api.results import Failure, Predicted, row_of
from whyserve.core.errors import ConfigurationError
from whyserve.core.types import printable
from whyserve.explain.description import ModelDescription

_FORMULA_STARTS = ("=", "+", "-", "@")


class ResultsCsv:
    def __init__(self, stream: IO[bytes], columns: list[str], run: str, rows: list[dict[str, str]]) -> None:
        self._stream, self._columns, self._run = stream, columns, run
        self._done = {_place(row["file"]) for row in rows}
        self.failures = sum(bool(row["error"]) for row in rows)

    def __len__(self) -> int:
        return len(self._done)

    def __contains__(self, path: Path) -> bool:
        return _place(_file_cell(path)) in self._done

    def add(self, path: Path, result: Predicted | Failure) -> None:
        values = row_of(result) | {"model": self._run}
        self._stream.write(_line([_file_cell(path), *(_cell(values.get(name)) for name in self._columns[1:])]))
        self._stream.flush()
        self._done.add(_place(_file_cell(path)))
        self.failures += isinstance(result, Failure)


@contextmanager
def open_results(path: Path, model: ModelDescription, options: dict[str, Any], overwrite: bool) -> Iterator[ResultsCsv]:
    """A new file, or one that the same model and options have begun."""
    columns = _columns(model)
    run = " ".join([f"{model.name}@{model.version}", *(f"{name}={options[name]}" for name in sorted(options))])
    header = _line(list(map(_cell, columns)))
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(path.with_name(f".{path.name}.lock"), timeout=0), path.open("a+b") as stream:
            stream.seek(0)
            written = b"" if overwrite else stream.read()
            if not (written.startswith(header) or header.startswith(written)):
                raise _other_run(path, "has other columns")
            whole = written[: written.rfind(b"\n") + 1]  # A kill may have cut the last row short.
            rows = list(csv.DictReader(whole.decode(errors="replace").split("\n")[1:], columns))
            if any(row["model"] != _cell(run) for row in rows):
                raise _other_run(path, "is of another model, version or options")
            if rows and not any(os.path.lexists(row["file"]) for row in rows):
                raise _other_run(path, "names files that are not found from this folder")
            stream.truncate(len(whole))
            stream.write(b"" if whole else header)
            yield ResultsCsv(stream, columns, run, rows)
    except Timeout:
        raise ConfigurationError(f"Another run is writing {path}. Wait for it, or choose another --out.") from None


def _columns(model: ModelDescription) -> list[str]:
    if model.task == "regression":
        answer = [f"{kind}({name})" for name in model.labels for kind in ("value", "interval")]
        return ["file", *answer, "verdict", "frame", "warnings", "error", "model"]
    answer = [
        "label",
        "probability",
        "verdict",
        "findings" if model.task == "multi_label" else "prediction_set",
        "frame",
    ]
    return ["file", *answer, *(f"p({name})" for name in model.labels), "warnings", "error", "model"]


def _other_run(path: Path, how: str) -> ConfigurationError:
    return ConfigurationError(
        f"{path} {how}, so this run cannot go on with it. Choose another --out, or pass --overwrite."
    )


def _cell(value: Any) -> str:
    """A spreadsheet would run a text that starts like a formula, unless an apostrophe comes first."""
    if value is None or isinstance(value, int | float):
        return "" if value is None else f"{value:.7g}"
    text = "|".join(
        each if isinstance(each, str) else _cell(each) for each in ([value] if isinstance(value, str) else value)
    )
    return "'" * text.lstrip().startswith(_FORMULA_STARTS) + _one_line(text)


def _file_cell(path: Path) -> str:
    """`./` keeps a name from being read as a formula, a number or a date, and it is still the file's path."""
    text = _one_line(str(path))
    return text if text[0].isalpha() or text[0] in "./\\" else f"./{text}"


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def _place(cell: str) -> str:
    """One file is the same however a later run spells its path."""
    return os.path.abspath(cell)  # noqa: PTH100  Resolving would make one file of two links to it.


def _line(cells: list[str]) -> bytes:
    """Every cell is quoted, because a spreadsheet may also divide a line at semicolons."""
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL, lineterminator="\n").writerow(cells)
    return text.getvalue().encode()
