"""Timing two sides in turn, and refusing a ratio whose answers disagree."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from scipy.stats import spearmanr

T = TypeVar("T")


@dataclass(frozen=True)
class Row:
    work: str
    peer: str
    ours: str
    ratio: float
    note: str = ""

    def cells(self) -> list[str]:
        ratio = f"{self.ratio:.0f}x" if self.ratio >= 100 else f"{self.ratio:.3g}x"
        return [self.work, self.peer, self.ours, ratio, self.note]


def timed(function: Callable[[], T]) -> tuple[float, T]:
    started = time.perf_counter()
    result = function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started, result


def in_turn(rounds: int, *sides: Callable[[], Any]) -> list[tuple[float, Any]]:
    """Each side's median time, and its last answer. Taking turns spreads the machine's moods over all sides."""
    runs = [[timed(side) for side in sides] for _ in range(rounds)]
    return [(statistics.median(seconds for seconds, _ in side), side[-1][1]) for side in zip(*runs, strict=True)]


def fastest(settings: Sequence[T], function: Callable[[T], Any]) -> T:
    """The best of two runs counts, since the first chooses kernels."""
    return min(settings, key=lambda setting: min(timed(lambda: function(setting))[0] for _ in range(2)))


def require(holds: bool, what: str) -> None:
    if not holds:
        raise SystemExit(f"No ratio is printed, because {what}.")


def require_same(ours: Any, theirs: Any, what: str, tolerance: float = 1e-3) -> None:
    """To within a share of the peer's peak."""
    error = float(np.abs(np.asarray(ours) - theirs).max() / np.abs(theirs).max())
    require(error <= tolerance, f"the two sides' {what} differ by {error:.2g} of the peak")


def rank_correlation(first: Any, second: Any) -> float:
    return float(spearmanr(np.ravel(first), np.ravel(second)).statistic)


def seconds(value: float) -> str:
    return f"{value:.3g} s" if value >= 1 else f"{1000 * value:.3g} ms"
