"""The manifests, against a real API server with no nodes."""

import contextlib
import json

import pytest
import yaml

from tests.extended.cluster import objects, rendered
from tests.processes import background, free_port, program, run, wait_until
from tests.support import ROOT

VARIANTS = ("k8s", "k8s/overlays/cpu", "k8s/overlays/volume", "k8s/overlays/pacs")


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    store, peers, port = free_port(), free_port(), free_port()
    assert run([program("openssl"), "genrsa", "-out", "accounts.key", 2048], folder).returncode == 0
    (folder / "tokens.csv").write_text("test-token,test,1,system:masters\n")
    (folder / "kubeconfig").write_text("")
    etcd = [program("etcd"), "--data-dir=etcd", "--unsafe-no-fsync", f"--listen-peer-urls=http://127.0.0.1:{peers}"]
    etcd += [f"--{name}-client-urls=http://127.0.0.1:{store}" for name in ("listen", "advertise")]
    api = [program("kube-apiserver"), f"--etcd-servers=http://127.0.0.1:{store}", f"--secure-port={port}"]
    api += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]
    api += ["--cert-dir=certs", "--token-auth-file=tokens.csv", "--service-cluster-ip-range=10.96.0.0/24"]
    api += [f"--service-account-{name}-file=accounts.key" for name in ("key", "signing-key")]
    api += [f"--service-account-issuer=https://127.0.0.1:{port}"]

    def call(*arguments, text=None):
        if text is not None:
            (folder / "input.yaml").write_text(text)
            arguments = (*arguments, "-f", "input.yaml")
        access = [f"--server=https://127.0.0.1:{port}", "--token=test-token", "--kubeconfig=kubeconfig"]
        access += ["--certificate-authority=certs/apiserver.crt", "--cache-dir=cache"]
        return run([program("kubectl"), *access, *arguments], folder, no_proxy="127.0.0.1")

    with contextlib.ExitStack() as stack:
        stack.enter_context(background(etcd, store, folder / "etcd.log"))
        stack.enter_context(background(api, port, folder / "api.log"))
        wait_until(lambda: call("get", "--raw=/readyz").returncode == 0)
        # A dry run makes no namespace for the rest to go into.
        assert call("apply", "-f", ROOT / "k8s/base/namespace.yaml").returncode == 0
        yield call


def dry_run(kubectl, text):
    """A warning counts as a failure: that is how a pod that breaks the restricted profile is reported."""
    return kubectl("apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", text=text)


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_api_server_accepts_the_manifests(kubectl, variant):
    done = dry_run(kubectl, rendered(variant))
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("(server dry run)") == (17 if "pacs" in variant else 15)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("nvidia.com/gpu: 1", "nvidia.com/gpu: 0.5"), ("startupProbe", "startProbe"), ("NonRoot: true", "NonRoot: false")],
)
def test_the_dry_run_notices_a_mistake(kubectl, right, wrong):
    assert dry_run(kubectl, rendered("k8s").replace(right, wrong)).returncode != 0


def test_only_the_bases_runners_ask_for_gpus():
    for role, deployment in objects("k8s", "Deployment").items():
        spec = deployment["spec"]["template"]["spec"]
        wanted = {"name": "WHYSERVE_DEVICE", "value": "cuda"} in spec["containers"][0]["env"]
        places = (spec.get("nodeSelector"), spec.get("tolerations"), spec["containers"][0]["resources"]["limits"])
        assert [wanted, *("nvidia.com/gpu" in json.dumps(each) for each in places)] == [role != "gateway"] * 4
    assert "nvidia" not in rendered("k8s/overlays/cpu")
    assert "cuda" not in rendered("k8s/overlays/cpu")


def selects(selector, labels):
    listed = all(labels.get(each["key"]) in each["values"] for each in selector.get("matchExpressions", []))
    return listed and selector.get("matchLabels", {}).items() <= labels.items()


def test_every_selector_picks_the_pods_that_it_should():
    pods = {role: each["spec"]["template"]["metadata"]["labels"] for role, each in objects("k8s", "Deployment").items()}
    pods["prometheus"] = {"app.kubernetes.io/name": "prometheus"}

    def picked(selector):
        return {role for role, labels in pods.items() if selects(selector, labels)}

    for role, service in objects("k8s", "Service").items():
        assert picked({"matchLabels": service["spec"]["selector"]}) == {role}
        assert picked(objects("k8s", "PodDisruptionBudget")[role]["spec"]["selector"]) == {role}
        assert objects("k8s", "HorizontalPodAutoscaler")[role]["spec"]["scaleTargetRef"]["name"] == f"whyserve-{role}"
    policy = objects("k8s", "NetworkPolicy")["runners"]["spec"]
    assert picked(policy["podSelector"]) == {"predictor", "explainer"}
    callers = [picked(peer["podSelector"]) for rule in policy["ingress"] for peer in rule["from"]]
    assert callers == [{"gateway"}, {"prometheus"}]
    monitor = yaml.safe_load((ROOT / "k8s/monitoring/pod-monitor.yaml").read_text())
    assert picked(monitor["spec"]["selector"]) == {"gateway", "predictor", "explainer"}


def test_promtool_passes_the_alerts_tests():
    done = run([program("promtool"), "test", "rules", "alerts.test.yaml"], ROOT / "k8s/monitoring")
    assert done.returncode == 0, done.stdout + done.stderr
