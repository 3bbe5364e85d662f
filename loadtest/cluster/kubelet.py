"""What stands in for the kubelets: each pod that the scheduler has placed runs as a process, at a loopback address."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from loadtest.cluster import manifests
from loadtest.cluster.control_plane import Api
from loadtest.cluster.manifests import Object
from loadtest.cluster.proxy import Address, round_robin
from loadtest.servers import ROOT, answers, running

ROLES = ("gateway", "predictor", "explainer")
_PORT = 3000


@dataclass
class _Pod:
    role: str
    address: Address
    process: subprocess.Popen[bytes]
    is_ready: bool = False
    is_stopping: bool = False


def role_of(pod: Object) -> str:
    return pod["metadata"]["labels"]["app.kubernetes.io/component"]


class Kubelet:
    def __init__(self, api: Api, stack: ExitStack, key: str) -> None:
        """The pods and the Services last as long as `stack`."""
        self._api, self._stack, self._key = api, stack, key
        self._pods: dict[str, _Pod] = {}
        self._backends: dict[str, list[Address]] = defaultdict(list)
        self.urls = {role: stack.enter_context(round_robin(self._backends[role])) for role in ROLES}

    def step(self) -> list[Object]:
        """Bring the processes and the pods' statuses up to date. Returns the pods."""
        pods = self._api.get("/api/v1/namespaces/whyserve/pods")["items"]
        for pod in (each for each in pods if each["spec"].get("nodeName")):
            if (name := pod["metadata"]["name"]) not in self._pods:
                self._pods[name] = self._start(pod)
                self._report(name)
            own = self._pods[name]
            if pod["metadata"].get("deletionTimestamp"):
                self._stop(name)
            elif own.process.poll() is not None:
                raise SystemExit(f"{name} has ended:\n{(self._api.folder / name / 'log').read_text()}")
            elif not own.is_ready and answers(f"http://{own.address[0]}:{_PORT}/readyz"):
                own.is_ready = True
                self._backends[own.role].append(own.address)
                self._report(name)
        return pods

    def _start(self, pod: Object) -> _Pod:
        (container,), folder = pod["spec"]["containers"], self._api.folder / pod["metadata"]["name"]
        folder.mkdir()
        services = {f"http://whyserve-{role}:{_PORT}": url for role, url in self.urls.items()}
        given = manifests.variables(container, self._key, services)
        environment = os.environ | {name: value.replace("/tmp", str(folder)) for name, value in given.items()}
        # The nodes' GPUs exist only for the scheduler, and all pods share this machine's cores.
        environment |= {"WHYSERVE_DEVICE": "cpu", "OMP_NUM_THREADS": "1", "WHYSERVE_MODELS": "digits"}
        host = f"127.1.{os.getpid() % 250}.{len(self._pods) + 1}"
        command = [str(Path(sys.executable).with_name(container["command"][0])), *container["command"][1:]]
        command += ["--host", host, "--port", str(_PORT)]
        process = self._stack.enter_context(running(command, folder / "log", ROOT, environment))
        return _Pod(role_of(pod), (host, _PORT), process)

    def _stop(self, name: str) -> None:
        if not (own := self._pods[name]).is_stopping:
            own.is_stopping = True
            if own.is_ready:
                self._backends[own.role].remove(own.address)
            own.process.terminate()
        elif own.process.poll() is not None:
            self._api.checked("delete", "pod", name, "--force", "--ignore-not-found")

    def _report(self, name: str) -> None:
        own, now = self._pods[name], f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        ready = {"type": "Ready", "status": str(own.is_ready), "lastTransitionTime": now}
        status = {"phase": "Running", "podIP": own.address[0], "conditions": [ready], "startTime": now}
        self._api.checked("patch", "pod", name, "--subresource=status", "--patch", json.dumps({"status": status}))
