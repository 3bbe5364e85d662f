"""The manifests, against a real API server with no nodes."""

import json
import sys

import pytest
import yaml

import whyserve
from loadtest.cluster.control_plane import api_server
from loadtest.cluster.manifests import objects, rendered
from tests.processes import program, run
from tests.support import ROOT

VARIANTS = ("k8s", "k8s/overlays/cpu", "k8s/overlays/volume", "k8s/overlays/pacs")


@pytest.fixture(autouse=True, scope="module")
def programs():
    return list(map(program, ("kubectl", "kube-apiserver", "etcd", "openssl")))


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kubernetes")) as api:
        # A dry run makes no namespace for the rest to go into.
        api.apply((ROOT / "k8s/base/namespace.yaml").read_text())
        yield api.kubectl


def dry_run(kubectl, text):
    """A warning counts as a failure: that is how a pod that breaks the restricted profile is reported."""
    return kubectl("apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", "-", text=text)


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


def test_the_gateway_and_the_node_run_from_the_small_image():
    workloads = objects("k8s/overlays/pacs", "Deployment") | objects("k8s/overlays/pacs", "StatefulSet")
    images = {role: each["spec"]["template"]["spec"]["containers"][0]["image"] for role, each in workloads.items()}
    small, large = f"whyserve-gateway:{whyserve.__version__}", f"whyserve:{whyserve.__version__}"
    assert images == {"gateway": small, "node": small, "predictor": large, "explainer": large}


def test_under_load_the_explainer_grows_onto_gpu_nodes_only_and_shrinks_afterwards(tmp_path):
    program("prometheus")
    done = run([sys.executable, "-m", "loadtest.cluster.autoscaling", "--hurried", "--out", tmp_path], ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    states = json.loads((tmp_path / "timeline.json").read_text())
    assert (states[0]["ready"], max(each["ready"] for each in states), states[-1]["replicas"]) == (1, 2, 1)
    assert {node for each in states for node in each["nodes"]} <= {"gpu-1", "gpu-2", "gpu-3"}
    assert any(each["unschedulable"] for each in states)
