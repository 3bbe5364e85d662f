"""The node's Prometheus metrics. Every label comes from a fixed set."""

from prometheus_client import CollectorRegistry, Counter, Gauge

from whyserve.pacs.rules import RESULT_KINDS

REGISTRY = CollectorRegistry()


def _counter(name: str, meaning: str, label: str, *values: str) -> Counter:
    counter = Counter(f"whyserve_node_{name}", meaning, [label], registry=REGISTRY)
    for value in values:
        counter.labels(value)
    return counter


INSTANCES = _counter(
    "instances",
    "C-STORE requests.",
    "outcome",
    "spooled",
    "own_result",
    "no_rule",
    "not_an_image",
    "spool_full",
    "unreadable",
)
SCANS = _counter(
    "scans", "Scans that are done with, once for each model.", "outcome", "assessed", "not_assessed", "repeated"
)
RETRIES = _counter("retries", "Attempts that failed, and will be made again.", "peer", "gateway", "destination")
REFUSED_RESULTS = _counter(
    "refused_results", "Objects that were given up, since the archive refuses them.", "kind", *RESULT_KINDS
)
REJECTIONS = Counter("whyserve_node_rejections", "Associations that were rejected.", registry=REGISTRY)
SPOOL_BYTES = Gauge("whyserve_node_spool_bytes", "The size of the scans and results in the spool.", registry=REGISTRY)
WAITING = Gauge("whyserve_node_waiting_scans", "Scans in the spool.", registry=REGISTRY)
OLDEST = Gauge("whyserve_node_oldest_seconds", "How long the longest of them has waited.", registry=REGISTRY)
