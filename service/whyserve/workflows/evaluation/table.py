"""Per-image scores to a table with paired intervals."""

from typing import Any

from numpy.typing import NDArray
from pydantic import BaseModel, Field

from whyserve.core.types import Floats
from whyserve.model.metrics.bootstrap import interval

NOISY = " + noise"


class Difference(BaseModel):
    """The mean of per-image differences, with its 95% interval."""

    against: str
    mean: float
    interval: tuple[float, float]


class Cell(BaseModel):
    mean: float
    std: float
    difference: Difference | None = Field(description="For fusions: from the best single method, or its clean self.")
    values: list[float] = Field(description="Per image.")


Table = dict[str, dict[str, Cell]]  # map, then score


def paired(differences: Floats, groups: NDArray[Any]) -> tuple[float, float]:
    """A 95% bootstrap interval for the mean, over the groups."""
    low, high = interval(lambda weights: weights @ differences / weights.sum(), groups)
    return float(low), float(high)


def tabulate(scores: dict[str, Floats], columns: list[str], singles: list[str], groups: NDArray[Any]) -> Table:
    """`scores` holds each map's [images, columns]. Every map but `singles` and `random` is a fusion."""
    table: Table = {name: {} for name in scores}
    for at, column in enumerate(columns):
        means = {name: scores[name][:, at].mean() for name in singles}
        best = (min if "deletion" in column else max)(means, key=means.__getitem__)
        for name, rows in scores.items():
            values, difference = rows[:, at], None
            if name not in (*singles, "random"):
                against = name.removesuffix(NOISY) if name.endswith(NOISY) else best
                gains = values - scores[against][:, at]
                difference = Difference(against=against, mean=gains.mean(), interval=paired(gains, groups))
            table[name][column] = Cell(
                mean=values.mean(), std=values.std(), difference=difference, values=values.tolist()
            )
    return table


def as_markdown(table: Table) -> str:
    """The means, then the paired differences."""
    columns = list(next(iter(table.values())))
    means = [[name, *(f"{cell.mean:.3f} ± {cell.std:.2f}" for cell in row.values())] for name, row in table.items()]
    text = "Mean ± standard deviation. Lower is better for deletion, higher for the others.\n\n"
    text += markdown(["map", *columns], means)
    differences = {name: [cell.difference for cell in row.values() if cell.difference] for name, row in table.items()}
    for noisy, title in ((False, "minus the best single method"), (True, "with noise maps minus without")):
        rows = {name: row for name, row in differences.items() if row and name.endswith(NOISY) == noisy}
        if rows:
            rivals = ("" if noisy else f" - {each.against}" for each in next(iter(rows.values())))
            header = ["fusion", *(column + rival for column, rival in zip(columns, rivals, strict=True))]
            text += f"\nEach fusion {title}, with paired 95% intervals.\n\n"
            text += markdown(header, [[name, *map(_spell, row)] for name, row in rows.items()])
    return text


def _spell(difference: Difference) -> str:
    return f"{difference.mean:+.3f} ({difference.interval[0]:+.3f} to {difference.interval[1]:+.3f})"


def markdown(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = (header, ["-" * width for width in widths], *rows)
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)
