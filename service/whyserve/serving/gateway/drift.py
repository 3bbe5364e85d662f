"""Watching each served version for drift: a window of counts for the route, and histograms for Prometheus."""

import asyncio
from collections import deque
from contextlib import suppress

from whyserve.core.errors import WhyserveError
from whyserve.images.sample import Sample
from whyserve.model.bundle.manifest import DRIFT_BINS
from whyserve.model.bundle.reading import Bundle
from whyserve.model.bundle.registry import Registry
from whyserve.model.drift.window import DriftReport, Window, expected, kind_of, name_of, threshold_of
from whyserve.serving.gateway.coalescing import Coalescer
from whyserve.serving.gateway.request import Options, Request
from whyserve.serving.observability import metrics
from whyserve.serving.transport.wire import Reading

# The viewer and the DICOM node ask about one scan several times, and it must count once.
_REMEMBERED = 16
_MOST_CALLS = 4  # in the background. Each holds an input that no request is charged for.


class _Watched:
    def __init__(self, bundle: Bundle) -> None:
        self.window, self._latest = Window(bundle), deque[int](maxlen=_REMEMBERED)
        version, signals = ("gateway", bundle.manifest.name, bundle.version), self.window.signals
        self._labels = [(*version, kind_of(each), name_of(each, bundle.manifest)) for each in signals]
        self._histograms = [metrics.DRIFT.labels(*each) for each in self._labels]
        self._bounds = [
            ((*labels, str(bound)), share)
            for labels, signal in zip(self._labels, signals, strict=True)
            for bound, share in zip(metrics.DRIFT_BOUNDS, expected(signal), strict=True)
        ]
        for labels, signal in zip(self._labels, signals, strict=True):
            metrics.DRIFT_THRESHOLD.labels(*labels).set(threshold_of(signal))
        for series, share in self._bounds:
            metrics.DRIFT_BASELINE.labels(*series).set(share)

    def add(self, reading: Reading) -> None:
        if reading.checksum not in self._latest:
            self._latest.append(reading.checksum)
            self.window.add(reading.bins)
            for histogram, number in zip(self._histograms, reading.bins, strict=True):
                histogram.observe((number + 0.5) / DRIFT_BINS)

    def remove_series(self) -> None:
        for labels in self._labels:
            metrics.DRIFT.remove(*labels)
            metrics.DRIFT_THRESHOLD.remove(*labels)
        for series, _ in self._bounds:
            metrics.DRIFT_BASELINE.remove(*series)


class DriftMonitor:
    def __init__(self, registry: Registry[None]) -> None:
        self._registry = registry
        self._versions: dict[str, _Watched] = {}
        self._calls: set[asyncio.Task[None]] = set()

    def add(self, bundle: Bundle, reading: Reading | None) -> None:
        if reading:
            self._watched(bundle).add(reading)

    def measure_later(self, request: Request[Options], sample: Sample, predictor: Coalescer) -> None:
        """For a scan that only the explainer has seen. No answer waits for this, and a busy predictor may miss it."""

        async def measure(bundle: Bundle, job: bytes) -> None:
            with suppress(WhyserveError):
                self.add(bundle, (await predictor.send(job)).reading)

        if request.bundle.manifest.baseline and len(self._calls) < _MOST_CALLS:
            self._calls.add(call := asyncio.create_task(measure(request.bundle, request.uncounted_job(sample))))
            call.add_done_callback(self._calls.discard)

    def report(self, name: str) -> DriftReport:
        return self._watched(self._registry.choose(name).bundle).window.report()

    def _watched(self, bundle: Bundle) -> _Watched:
        if bundle.version not in self._versions:
            for gone in self._versions.keys() - self._registry.loaded.keys():
                self._versions.pop(gone).remove_series()
            self._versions[bundle.version] = _Watched(bundle)
        return self._versions[bundle.version]
