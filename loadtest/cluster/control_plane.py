"""Kubernetes' own etcd, API server, scheduler and controller manager, on loopback, with their own kubeconfig."""

import json
import os
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loadtest.cluster.manifests import Object, program
from loadtest.servers import await_start, free_port, running

# The controllers that are left out would wait for a kubelet's heartbeat, or refuse a pod's loopback address.
_CONTROLLERS = "deployment,replicaset,horizontalpodautoscaling,serviceaccount"


@dataclass(frozen=True)
class Api:
    folder: Path

    @property
    def kubeconfig(self) -> Path:
        return self.folder / "kubeconfig"

    def kubectl(self, *arguments: str, text: str | None = None) -> subprocess.CompletedProcess[str]:
        command = [program("kubectl"), f"--kubeconfig={self.kubeconfig}", "--cache-dir=cache", *arguments]
        return subprocess.run(command, cwd=self.folder, env=direct(), input=text, capture_output=True, text=True)

    def checked(self, *arguments: str, text: str | None = None) -> str:
        if (done := self.kubectl(*arguments, text=text)).returncode:
            raise SystemExit(f"kubectl {' '.join(arguments)} failed:\n{done.stderr}")
        return done.stdout

    def apply(self, manifests: str | Object) -> None:
        self.checked("apply", "-f", "-", text=manifests if isinstance(manifests, str) else json.dumps(manifests))

    def get(self, path: str) -> Any:
        return json.loads(self.checked("get", f"--raw={path}"))


def direct() -> dict[str, str]:
    """The environment for a program that calls only this machine."""
    return {**os.environ, "no_proxy": "*", "NO_PROXY": "*"}


@contextmanager
def api_server(folder: Path) -> Iterator[Api]:
    store, peers, port, token, api = free_port(), free_port(), free_port(), secrets.token_hex(), Api(folder)
    subprocess.run(
        [program("openssl"), "genrsa", "-out", folder / "accounts.key", "2048"], check=True, capture_output=True
    )
    (folder / "tokens.csv").write_text(f"{token},whyserve,1,system:masters\n")
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(folder / "certs/apiserver.crt")}
    access = {
        "clusters": [{"name": "own", "cluster": server}],
        "users": [{"name": "own", "user": {"token": token}}],
        "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own", "namespace": "whyserve"}}],
    }
    api.kubeconfig.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "own", **access}))
    etcd = [program("etcd"), "--data-dir=etcd", "--unsafe-no-fsync", f"--listen-peer-urls=http://127.0.0.1:{peers}"]
    etcd += [f"--{name}-client-urls=http://127.0.0.1:{store}" for name in ("listen", "advertise")]
    command = [program("kube-apiserver"), f"--etcd-servers=http://127.0.0.1:{store}", f"--secure-port={port}"]
    command += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]
    command += ["--cert-dir=certs", "--token-auth-file=tokens.csv", "--service-cluster-ip-range=10.96.0.0/24"]
    command += [f"--service-account-{name}-file=accounts.key" for name in ("key", "signing-key")]
    command += [
        f"--service-account-issuer=https://127.0.0.1:{port}",
        "--disable-admission-plugins=TaintNodesByCondition",
    ]
    with running(etcd, folder / "etcd.log"), running(command, log := folder / "api.log", None, direct()) as process:
        await_start(process, log, lambda: api.kubectl("get", "--raw=/readyz").returncode == 0)
        try:
            yield api
        finally:
            process.kill()  # It would wait a minute for its watchers to leave.


@contextmanager
def controllers(api: Api, autoscaler_seconds: int) -> Iterator[None]:
    """The scheduler and the controller manager. Neither listens on a port."""
    shared = [f"--kubeconfig={api.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
    manager = [program("kube-controller-manager"), *shared, f"--controllers={_CONTROLLERS}"]
    manager += [f"--horizontal-pod-autoscaler-sync-period={autoscaler_seconds}s"]
    with (
        running([program("kube-scheduler"), *shared], api.folder / "scheduler.log", None, direct()),
        running(manager, api.folder / "manager.log", None, direct()),
    ):
        yield


def add_node(api: Api, name: str, gpus: int) -> None:
    """A Node object, labelled and tainted as NVIDIA's GPU Operator and the clouds leave one."""
    room = {"cpu": "64", "memory": "256Gi", "pods": "110", **({"nvidia.com/gpu": str(gpus)} if gpus else {})}
    labels = {"kubernetes.io/hostname": name, **({"nvidia.com/gpu.present": "true"} if gpus else {})}
    api.apply(
        {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": [{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}] * bool(gpus)},
            "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
        }
    )
