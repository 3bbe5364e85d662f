import sys
import uuid
from types import SimpleNamespace

from tests.processes import wait_until
from tests.serving.gateway.rest.test_routes import PNG
from whyserve.serving.observability import gpu, metrics


def test_one_request_id_runs_through_the_services(server):
    """The predictor also measures an explained scan, for drift."""
    for route, others in (("/predict?", []), ("/explain?methods=lime:7&fusion=none&", ["explainer"])):
        given = str(uuid.uuid4())
        response = server.http.post(f"{route}model=digits", content=PNG, headers={"x-request-id": given})
        assert response.headers["x-request-id"] == given

        def services(given=given):
            return sorted(line["service"] for line in server.records() if line.get("request_id") == given)

        wait_until(lambda others=others: len(services()) == len(others) + 2)
        assert services() == [*others, "gateway", "predictor"]
    stages = {each.labels["stage"] for each in server.samples() if "stage" in each.labels}
    assert {"decode", "inference", "queued", "lime"} <= stages
    assert "lime:7" not in stages


def test_classes_unfamiliar_images_errors_and_versions_are_counted(server, digits):
    wanted = [
        ("whyserve_predictions_total", {"model": "digits", "label": "3"}),
        ("whyserve_out_of_distribution_total", {"model": "tiny"}),
        ("whyserve_out_of_distribution_total", {"model": "digits"}),
        ("whyserve_errors_total", {"code": "too_costly", "role": "gateway"}),
    ]
    before = [server.metric(name, **labels) for name, labels in wanted]
    server.http.post("/predict?model=digits", content=PNG)
    server.http.post("/predict?model=tiny", content=PNG)
    costly = "samples=10000&fusion=rbm,rbm_metric&rbm_solver=sklearn&fuse_paths=image_to_latent"
    assert server.http.post(f"/explain?model=digits&{costly}", content=PNG).status_code == 413
    assert [server.metric(name, **labels) - was for (name, labels), was in zip(wanted, before, strict=True)] == [
        1,
        1,
        0,
        1,
    ]
    assert server.metric("whyserve_model_info", model="digits", version=digits.version) == 3


def test_gpu_memory_is_read_from_the_driver(monkeypatch):
    driver = SimpleNamespace(
        NVMLError=OSError,
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlDeviceGetCount=lambda: 2,
        nvmlDeviceGetHandleByIndex=lambda index: index,
        nvmlDeviceGetMemoryInfo=lambda handle: SimpleNamespace(used=10 + handle, total=80),
    )
    monkeypatch.setitem(sys.modules, "pynvml", driver)
    gpu.read_memory("explainer")
    assert b'whyserve_gpu_memory_bytes{gpu="1",kind="used",role="explainer"} 11.0' in metrics.exposition([])
