"""The latest scans of one version of a model, as counts, and what they say. The gateway needs no runtime for this."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from whyserve.core.results import ModelId, optional
from whyserve.core.types import Floats
from whyserve.model.bundle.manifest import DRIFT_BINS, DRIFT_WINDOW, Manifest, Signal
from whyserve.model.bundle.reading import Bundle

FEWEST_SCANS = 100
# A p-value would flag any other patients, so a signal is judged by how far it has moved.
_LEAST_CHANGE, _LEAST_CHANGE_OF_SHARE = 0.4, 0.25
_MOST_ASKED = 0.8  # Ranks cannot move by more than 0.9.
_BLOCK = 20  # Scans are counted together in blocks of so many, and none is kept by itself.
_SCANNER = ("brightness", "midtone", "sharpness", "texture")
# Distances from the baseline's mean. Only a rise counts, since the scans that it was fitted to are always nearer.
_DISTANCES = ("texture", "anatomy")
_MOST_NAMED = 4

Kind = Literal["scanner", "cases"]


class SignalReport(BaseModel):
    name: str
    kind: Kind = Field(description="What moves it: how scans are made, or who is scanned.")
    change: float = Field(description="The Kolmogorov-Smirnov distance from the baseline, from 0 to 1.")
    threshold: float
    changed: bool
    direction: Literal["higher", "lower"]
    share: float | None = optional("For a concept or an answer: the share of the scans that have it.")
    baseline_share: float | None = optional("And that of the baseline's.")


class DriftReport(BaseModel):
    model: ModelId
    images: int = Field(
        description=f"The latest scans that this gateway has seen, up to {DRIFT_WINDOW}. A volume is one."
    )
    drifted: bool | None = Field(description="Whether the way that scans are made has changed. Null with no baseline.")
    cases_changed: bool | None = Field(description="Whether the answers, the concepts or the anatomy have.")
    summary: str
    signals: list[SignalReport] = Field(description=f"The largest change first. Empty below {FEWEST_SCANS} scans.")


def kind_of(signal: Signal) -> Kind:
    return "scanner" if signal.measure in _SCANNER else "cases"


def name_of(signal: Signal, manifest: Manifest) -> str:
    if signal.index is None:
        return signal.measure
    if signal.measure != "concept":
        return f"{signal.measure} {manifest.labels[signal.index]}"
    given = manifest.concepts.items[signal.index].name if manifest.concepts else None
    return f"concept {signal.index}{f' ({given})' if given else ''}"


def expected(signal: Signal) -> Floats:
    """The share of the baseline's scans in each bin and those below it, for all bins but the last."""
    ends = np.arange(1, DRIFT_BINS) / DRIFT_BINS
    return ends if signal.share is None else np.full_like(ends, 1 - signal.share)


def threshold_of(signal: Signal, scans: int = DRIFT_WINDOW) -> float:
    """It is higher while the window fills, and where it holds few patients because their slices come one by one."""
    least = _LEAST_CHANGE if signal.share is None else _LEAST_CHANGE_OF_SHARE
    return round(min(max(least, signal.chance) * math.sqrt(DRIFT_WINDOW / scans), _MOST_ASKED), 3)


class Window:
    def __init__(self, bundle: Bundle) -> None:
        self._id, self._manifest = bundle.id, bundle.manifest
        self.signals = bundle.manifest.baseline.signals if bundle.manifest.baseline else ()
        self._blocks: deque[Floats] = deque(maxlen=DRIFT_WINDOW // _BLOCK + 1)
        self._seen = 0

    def add(self, bins: Sequence[int]) -> None:
        if not self._seen % _BLOCK:
            self._blocks.append(np.zeros((len(self.signals), DRIFT_BINS)))
        self._blocks[-1][range(len(bins)), bins] += 1
        self._seen += 1

    def report(self) -> DriftReport:
        images = min(self._seen, DRIFT_WINDOW)
        found = list(map(self._judged, self.signals, self._counts() / images)) if images >= FEWEST_SCANS else []
        found.sort(key=lambda each: -each.change / each.threshold)
        scanner, cases = (
            [each for each in found if each.changed and each.kind == kind] for kind in ("scanner", "cases")
        )
        return DriftReport(
            model=self._id,
            images=images,
            drifted=bool(scanner) if self.signals else None,
            cases_changed=bool(cases) if self.signals else None,
            summary=self._summary(images, scanner, cases),
            signals=found,
        )

    def _counts(self) -> Floats:
        """[signals, bins]. As the newest block fills, the oldest counts for as much less."""
        faded = ((self._seen - 1) % _BLOCK + 1) / _BLOCK if self._seen > DRIFT_WINDOW else 0
        return np.sum(self._blocks, 0) - faded * self._blocks[0]

    def _judged(self, signal: Signal, shares: Floats) -> SignalReport:
        gaps = (shares.cumsum()[:-1] - expected(signal)).clip(max=0 if signal.measure in _DISTANCES else None)
        widest, threshold = float(gaps[np.abs(gaps).argmax()]), threshold_of(signal, min(self._seen, DRIFT_WINDOW))
        return SignalReport(
            name=name_of(signal, self._manifest),
            kind=kind_of(signal),
            change=round(abs(widest), 3),
            threshold=threshold,
            changed=abs(widest) > threshold,
            direction="lower" if widest > 0 else "higher",
            share=None if signal.share is None else round(float(shares[-1]), 3),
            baseline_share=None if signal.share is None else round(signal.share, 3),
        )

    def _summary(self, images: int, scanner: list[SignalReport], cases: list[SignalReport]) -> str:
        if not self.signals:
            return "This model has no baseline, so drift is not watched. Give it one with `whyserve baseline`."
        if images < FEWEST_SCANS:
            return f"Too few scans to tell: {images} of the {FEWEST_SCANS} that it takes."
        if scanner:
            follows = f" The cases differ too, which may follow from that: {_listed(cases)}." * bool(cases)
            return f"The scanner, its settings or the export seem to have changed: {_listed(scanner)}.{follows}"
        if cases:
            return f"The scans are made as before, but the mix of cases has changed: {_listed(cases)}."
        return "The scans are like those of the baseline."


def _listed(signals: list[SignalReport]) -> str:
    def told(each: SignalReport) -> str:
        if each.share is not None:
            return f"{each.name} is in {each.share:.0%} of scans, against {each.baseline_share:.0%}"
        return f"{each.name} is {'less typical' if each.name in _DISTANCES else each.direction}"

    return "; ".join(map(told, signals[:_MOST_NAMED]))
