"""Prometheus metrics. Every label comes from a fixed set or from a bundle, never from a request."""

import contextlib
import time
from collections.abc import Iterable, Iterator

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest, values
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from whyserve.core.results import PredictResult
from whyserve.core.types import NO_FINDING
from whyserve.model.bundle.manifest import DRIFT_BINS

# Under BentoML, the library would keep the values in files that it maps to memory. When their disk fills, the kernel
# kills a process at its next write. So each process keeps its own in memory, and a gateway asks its runners for theirs.
values.ValueClass = values.MutexValue
prometheus_client.disable_created_metrics()

_registry = CollectorRegistry()
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"whyserve_{name}", meaning, ["role", *labels], registry=_registry)


def _gauge(name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(f"whyserve_{name}", meaning, ["role", *labels], registry=_registry)


def _durations(name: str, meaning: str, *labels: str) -> Histogram:
    return Histogram(f"whyserve_{name}_seconds", meaning, ["role", *labels], buckets=_SECONDS, registry=_registry)


REQUESTS = _counter("requests", "Requests answered.", "route", "status")
ERRORS = _counter("errors", "Errors answered, also those that end a stream.", "code")
CANCELLATIONS = _counter("cancellations", "Requests whose caller left before the answer.")
RETRIES = _counter("retries", "Calls to this runner that no replica took, and that were sent again.")
PREDICTIONS = _counter("predictions", "Predictions by class, or by each finding.", "model", "label")
OUT_OF_DISTRIBUTION = _counter("out_of_distribution", "Predictions that carried that warning.", "model")
DURATION = _durations("request_duration", "Time from a request's arrival to its answer.", "route")
STAGES = _durations("stage_duration", "Time per stage of a request, and per attribution method.", "stage")
WORK = _gauge("work", "Requests that are queued or running.", "state")
WORK_SECONDS = _gauge("work_seconds", "The estimated time of the explanations that are queued or running.", "state")
LARGE_TASKS = _gauge("large_tasks", "Volumes and large images that wait for a thread, or hold one.", "state")
MEMORY = _gauge("budget_bytes", "What requests are charged of the gateway's memory.", "kind")
SLOW_CLIENTS = _counter("slow_clients", "Transfers that were ended for being too slow.", "direction")
BROKEN_BUNDLES = _gauge("broken_bundles", "Bundles on disk that cannot be served.")
MODELS = _gauge("model_info", "1 per loaded model.", "model", "version", "device")
GPU_MEMORY = _gauge("gpu_memory_bytes", "Memory of the GPUs that the runner sees.", "gpu", "kind")
DRIFT_BOUNDS = [number / DRIFT_BINS for number in range(1, DRIFT_BINS)]
_OF_SIGNAL = ("model", "version", "kind", "signal")
DRIFT = Histogram(
    "whyserve_drift",
    "Scans by their rank in the baseline.",
    ["role", *_OF_SIGNAL],
    buckets=DRIFT_BOUNDS,
    registry=_registry,
)
DRIFT_BASELINE = _gauge("drift_baseline", "The share of the baseline's scans up to each bound.", *_OF_SIGNAL, "le")
DRIFT_THRESHOLD = _gauge("drift_threshold", "The change above which a signal has drifted.", *_OF_SIGNAL)
BATCH_SIZE = Histogram(
    "whyserve_batch_size", "Images per pass of the predictor.", buckets=(1, 2, 4, 8, 16, 32, 64), registry=_registry
)


def announce(role: str) -> None:
    """Start the series at zero: an autoscaler cannot tell an absent one from a broken scrape."""
    for state in ("queued", "running"):
        WORK.labels(role, state)
        if role == "explainer":
            WORK_SECONDS.labels(role, state)
    CANCELLATIONS.labels(role)


def count_prediction(role: str, result: PredictResult) -> None:
    for label in result.prediction.answered or [NO_FINDING]:
        PREDICTIONS.labels(role, result.model.name, label).inc()
    if any(warning.code == "out_of_distribution" for warning in result.warnings):
        OUT_OF_DISTRIBUTION.labels(role, result.model.name).inc()


@contextlib.contextmanager
def timed(role: str, stage: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    STAGES.labels(role, stage).observe(time.perf_counter() - started)


class _Together(Collector):
    """This process's metrics and those of others. Series of the same name and labels add up."""

    def __init__(self, others: Iterable[bytes]) -> None:
        self._texts = [each.decode() for each in (generate_latest(_registry), *others)]

    def collect(self) -> Iterable[Metric]:
        families: dict[str, tuple[Metric, dict[tuple[str, frozenset[tuple[str, str]]], float]]] = {}
        for family in (each for text in self._texts for each in text_string_to_metric_families(text)):
            _, totals = families.setdefault(family.name, (Metric(family.name, family.documentation, family.type), {}))
            for sample in family.samples:
                series = sample.name, frozenset(sample.labels.items())
                totals[series] = totals.get(series, 0) + sample.value
        for family, totals in families.values():
            for (name, labels), value in totals.items():
                family.add_sample(name, dict(labels), value)
            yield family


def exposition(others: list[bytes]) -> bytes:
    """This process's metrics, with those that other processes have given in the same format."""
    return generate_latest(_Together(others) if others else _registry)
