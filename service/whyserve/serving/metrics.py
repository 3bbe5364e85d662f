"""Prometheus metrics. Every label comes from a fixed set, never from a request."""

import os

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

_registry = CollectorRegistry()

REQUESTS = Counter("whyserve_requests", "Requests answered.", ["service", "route", "status"], registry=_registry)
DURATION = Histogram(
    "whyserve_request_duration_seconds",
    "Time from a request's arrival to its answer.",
    ["service", "route"],
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600),
    registry=_registry,
)
BATCH_SIZE = Histogram(
    "whyserve_batch_size",
    "Images per pass of the predictor.",
    buckets=(1, 2, 4, 8, 16, 32, 64),
    registry=_registry,
)


def exposition() -> bytes:
    """This process's metrics and, under BentoML, those of the other workers of its server."""
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(_registry)
    combined = CollectorRegistry()
    MultiProcessCollector(combined)
    return generate_latest(combined)
