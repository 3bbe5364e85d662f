"""Messages and progress, on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from whyserve.core.types import Progress, printable

_SECONDS_BETWEEN_LINES = 10


def complain(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


@contextmanager
def progress_display(long_stages: bool = False) -> Iterator[Progress]:
    """A bar on a terminal. In a log file, a line every few seconds and at the end of each long stage."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _Lines(long_stages)
        return
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
    )
    with bars.Progress(
        *columns, bars.TimeRemainingColumn(), console=console, transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("Starting", total=None)

        def show(stage: str, done: int, total: int) -> None:
            if bar.tasks[0].description != stage:
                bar.reset(task, description=stage, total=total, completed=done)
            bar.update(task, completed=done, total=total)

        yield show


class _Lines:
    def __init__(self, long_stages: bool) -> None:
        self._long_stages = long_stages
        self._printed = time.monotonic()

    def __call__(self, stage: str, done: int, total: int) -> None:
        if (self._long_stages and done == total) or time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES:
            self._printed = time.monotonic()
            complain(f"{stage}: {done}/{total}")
