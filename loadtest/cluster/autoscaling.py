"""The base manifests under a real control plane, Prometheus and Locust: python -m loadtest.cluster.autoscaling"""

import json
import secrets
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from loadtest.cluster.control_plane import Api, add_node, api_server, controllers, direct
from loadtest.cluster.kubelet import Kubelet, role_of
from loadtest.cluster.manifests import Object, rendered
from loadtest.cluster.metrics_api import custom_metrics, prometheus
from loadtest.servers import ROOT, running

_USERS, _LONGEST_LOAD_SECONDS, _LONGEST_WAIT_SECONDS = 20, 600, 900
# What --hurried changes. The manifests wait ten minutes before they give a GPU up.
_HURRIED = {
    "scaleUp": {"policies": [{"type": "Pods", "value": 2, "periodSeconds": 5}]},
    "scaleDown": {"stabilizationWindowSeconds": 5},
}


class State(NamedTuple):
    """Of the explainer's pods."""

    replicas: int
    ready: int
    unschedulable: int
    nodes: list[str]

    @classmethod
    def of(cls, pods: list[Object]) -> "State":
        own = [each for each in pods if role_of(each) == "explainer"]
        unschedulable = sum(each.get("reason") == "Unschedulable" for pod in own for each in _conditions(pod))
        nodes = sorted(node for each in own if (node := each["spec"].get("nodeName")))
        return cls(len(own), sum(map(_is_ready, own)), unschedulable, nodes)


class _Timeline:
    def __init__(self, kubelet: Kubelet) -> None:
        self._kubelet, self._started = kubelet, time.monotonic()
        self._last: State | None = None
        self.rows: list[dict[str, Any]] = []

    def until(self, phase: str, holds: Callable[[State], bool]) -> None:
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while time.monotonic() < deadline:
            state = State.of(self._kubelet.step())
            if state != self._last or not self.rows or self.rows[-1]["phase"] != phase:
                self._last = state
                self.rows.append(
                    {"seconds": round(time.monotonic() - self._started), "phase": phase, **state._asdict()}
                )
                print(*(f"{name}: {value}" for name, value in self.rows[-1].items()), sep=", ", flush=True)
            if holds(state):
                return
            time.sleep(1)
        raise SystemExit(f"The phase '{phase}' did not end within {_LONGEST_WAIT_SECONDS} s.")


def _conditions(pod: Object) -> list[Object]:
    return pod["status"].get("conditions", [])


def _is_ready(pod: Object) -> bool:
    return any((each["type"], each["status"]) == ("Ready", "True") for each in _conditions(pod))


def _deploy(api: Api, stack: ExitStack, key: str, gpu_nodes: int, hurried: bool) -> Kubelet:
    for number in range(1, gpu_nodes + 1):
        add_node(api, f"gpu-{number}", 1)
    for name in ("cpu-1", "cpu-2"):
        add_node(api, name, 0)
    api.apply(rendered("k8s"))
    if hurried:
        api.checked("patch", "hpa", "whyserve-explainer", "--patch", json.dumps({"spec": {"behavior": _HURRIED}}))
    stack.enter_context(custom_metrics(api, stack.enter_context(prometheus(api))))
    stack.enter_context(controllers(api, 3 if hurried else 15))
    kubelet, deadline = Kubelet(api, stack, key), time.monotonic() + _LONGEST_WAIT_SECONDS
    while sum(map(_is_ready, kubelet.step())) < 4:  # two gateways, and the runners
        if time.monotonic() > deadline:
            raise SystemExit(f"The pods did not start:\n{api.checked('get', 'events')}")
        time.sleep(1)
    return kubelet


def main(
    out: Annotated[Path, typer.Option(help="For the timeline, the events and Locust's report.")] = Path(
        "runs/autoscaling"
    ),
    hurried: Annotated[
        bool, typer.Option("--hurried", help="Shorten the autoscaler's waits, and offer a GPU less.")
    ] = False,
) -> None:
    """Load the explainer until it wants more GPUs than there are, then wait for it to shrink. It prints each change."""
    (out := out.resolve()).mkdir(parents=True, exist_ok=True)
    key, gpu_nodes = secrets.token_hex(), 3 if hurried else 4  # One is the predictor's.
    with ExitStack() as stack:
        api = stack.enter_context(api_server(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        timeline = _Timeline(kubelet := _deploy(api, stack, key, gpu_nodes, hurried))
        locust = [sys.executable, "-m", "locust", "--locustfile", str(ROOT / "loadtest/locustfile.py"), "ExplainUser"]
        locust += [
            "--headless",
            "--only-summary",
            "--host",
            kubelet.urls["gateway"],
            "--html",
            str(out / "report.html"),
        ]
        locust += [f"--users={_USERS}", f"--spawn-rate={_USERS}", f"--run-time={_LONGEST_LOAD_SECONDS}s"]
        with running(locust, out / "locust.log", ROOT, direct() | {"WHYSERVE_API_KEY": key}) as load:
            timeline.until("load", lambda state: state.ready == gpu_nodes - 1 and state.unschedulable > 0)
        timeline.until("idle", lambda state: state.replicas == 1)
        (out / "timeline.json").write_text(json.dumps(timeline.rows))
        (out / "events.txt").write_text(api.checked("get", "events"))
    if load.returncode:
        raise SystemExit(f"Some answers were wrong. {out / 'locust.log'} lists them.")
    if any(not node.startswith("gpu") for row in timeline.rows for node in row["nodes"]):
        raise SystemExit("An explainer was placed on a node with no GPU.")


if __name__ == "__main__":
    typer.run(main)
