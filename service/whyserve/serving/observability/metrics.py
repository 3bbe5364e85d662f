"""Prometheus metrics. Every label comes from a fixed set or from a bundle, never from a request."""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest, multiprocess

from whyserve.core.results import PredictResult
from whyserve.core.types import NO_FINDING
from whyserve.serving.processes import is_alive

_registry = CollectorRegistry()
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"whyserve_{name}", meaning, ["role", *labels], registry=_registry)


def _gauge(name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(f"whyserve_{name}", meaning, ["role", *labels], registry=_registry, multiprocess_mode="livesum")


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
MEMORY = _gauge("budget_bytes", "What requests are charged of the gateway's memory.", "kind")
SLOW_CLIENTS = _counter("slow_clients", "Transfers that were ended for being too slow.", "direction")
BROKEN_BUNDLES = _gauge("broken_bundles", "Bundles on disk that cannot be served.")
MODELS = _gauge("model_info", "1 per loaded model.", "model", "version", "device")
GPU_MEMORY = _gauge("gpu_memory_bytes", "Memory of the GPUs that the runner sees.", "gpu", "kind")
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


class _Current(multiprocess.MultiProcessCollector):
    def collect(self) -> Iterable[Metric]:
        """A series cannot be removed from the workers' files, so those of models that have gone are left out here."""
        for family in super().collect():
            if family.name == "whyserve_model_info":
                family.samples = [each for each in family.samples if each.value]
            yield family


def exposition() -> bytes:
    """This process's metrics and, under BentoML, those of the other workers of its server."""
    if not (folder := os.environ.get("PROMETHEUS_MULTIPROC_DIR")):
        return generate_latest(_registry)
    # A worker that was killed could not lower its gauges.
    for path in Path(folder).glob("gauge_livesum_*.db"):
        if not is_alive(pid := int(path.stem.rpartition("_")[2])):
            with contextlib.suppress(FileNotFoundError):
                multiprocess.mark_process_dead(pid, folder)
    return generate_latest(_Current(CollectorRegistry(), folder))
