"""The manifests' services under load and faults. Times are printed, not asserted: see them with -s."""

import contextlib
import io
import itertools
import json
import os
import pickle
import signal
import socket
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from types import SimpleNamespace

import httpx
import numpy as np
import psutil
import pytest
import yaml
from pydicom import uid

from loadtest.cluster.manifests import memory_limit, objects
from loadtest.cluster.metrics_api import query_for
from loadtest.cluster.proxy import round_robin
from loadtest.memory import peak_resident
from tests.decoding import GREY
from tests.extended.browser import launch
from tests.extended.cluster import IMAGE_FOLDER, KEY, container_of, pod
from tests.extended.traffic import CHEAP, Traffic, stalled
from tests.files import PATIENT, dicom, instance
from tests.processes import PATIENCE, background, free_port, is_alive, nginx, program, run, wait_until
from tests.support import EXAMPLES, ROOT, encode
from whyserve.core.settings import Settings
from whyserve.render.formats import BY_MEDIA_TYPE

IMAGE = EXAMPLES[0].read_bytes()
LONG = "/explain?model=retina&samples=10000"
NDJSON = {"accept": "application/x-ndjson"}
MONITORING = ROOT / "k8s/monitoring"
SOAK_REQUESTS = int(os.environ.get("WHYSERVE_TEST_SOAK", 2500))
MIB = 2**20


@pytest.fixture(scope="module")
def bento(tmp_path_factory):
    """The files of the image. No container engine is needed to build them."""
    home = tmp_path_factory.mktemp("bentoml")
    assert run([sys.executable, "-m", "bentoml", "build"], ROOT, BENTOML_HOME=home).returncode == 0
    (dockerfile,) = home.glob("bentos/whyserve/*/env/docker/Dockerfile")
    assert {f"ARG BENTO_PATH={IMAGE_FOLDER}", "ARG BENTO_USER_UID=1034"} <= set(dockerfile.read_text().splitlines())
    return dockerfile.parents[2]


@pytest.fixture(scope="module")
def cluster(bento, tmp_path_factory):
    folder, ports = tmp_path_factory.mktemp("pods"), []
    with contextlib.ExitStack() as stack:
        files = {path: path.stat().st_mtime_ns for path in bento.rglob("*")}
        pods = {role: pod(role, bento, folder / role) for role in ("predictor", "explainer")}
        addresses = {"http://whyserve-explainer:3000": pods["explainer"].url}
        addresses["http://whyserve-predictor:3000"] = stack.enter_context(round_robin(ports))
        ports.append(("127.0.0.1", pods["predictor"].port))
        pods["gateway"] = pod("gateway", bento, folder / "gateway", addresses)
        for server in pods.values():
            stack.push(server)
        for server in pods.values():
            server.__enter__()
        yield SimpleNamespace(**pods, pods=pods, folder=folder, predictor_ports=ports)
    assert {path: path.stat().st_mtime_ns for path in bento.rglob("*")} == files  # as if it were read-only


@pytest.fixture(scope="module")
def promql(cluster, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("prometheus"), free_port()
    targets = [
        {"targets": [f"127.0.0.1:{server.port}"], "labels": {"namespace": "whyserve", "pod": role}}
        for role, server in cluster.pods.items()
    ]
    job = {"job_name": "whyserve", "scrape_interval": "1s", "static_configs": targets}
    configuration = {"scrape_configs": [job], "rule_files": [str(MONITORING / "alerts.yaml")]}
    configuration["global"] = {"evaluation_interval": "2s"}
    (folder / "prometheus.yml").write_text(yaml.safe_dump(configuration))
    command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with (
        background([*command, f"--web.listen-address=127.0.0.1:{port}"], port, folder / "prometheus.log"),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=PATIENCE) as http,
    ):

        def ask(query):
            found = http.get("/api/v1/query", params={"query": query}).raise_for_status().json()["data"]["result"]
            return [float(each["value"][1]) for each in found]

        wait_until(lambda: http.get("/-/ready").is_success and ask("sum(up)") == [3])
        yield ask


def autoscaler_queries(role):
    """The adapter's rule for each metric that this autoscaler names, filled in as the adapter fills it in."""
    for metric in objects("k8s", "HorizontalPodAutoscaler")[role]["spec"]["metrics"]:
        yield query_for(metric["pods"]["metric"]["name"], "whyserve", [role])


def timed(label, function):
    started = time.perf_counter()
    result = function()
    print(f"\n{label}: {time.perf_counter() - started:.2f} s")
    return result


def resident(cluster):
    return {role: server.worker(role.title()).memory_info().rss / MIB for role, server in cluster.pods.items()}


def test_the_gateway_wants_a_key_and_no_port_takes_pickle(cluster):
    gateway = cluster.gateway
    assert len(gateway.processes()) == 2  # the supervisor and one worker: no runner of its own
    assert gateway.http.post("/explain?model=digits", content=IMAGE).json()["target"] == "2"
    for header in ("", "Bearer", "Bearer second", f"Basic {KEY}", f"Bearer first-key,{KEY}"):
        for method, path in (
            ("POST", "/predict"),
            ("POST", "/explain"),
            ("POST", "/viewer/preview"),
            ("POST", "/viewer/suggestions"),
            ("GET", "/models"),
        ):
            refused = gateway.http.request(method, path, content=IMAGE, headers={"authorization": header})
            assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")
    assert gateway.http.get("/models", headers={"authorization": "bearer first-key"}).is_success
    pickled = {"content": pickle.dumps({}), "headers": {"content-type": "application/vnd.bentoml+pickle"}}
    for server in cluster.pods.values():
        assert {server.http.post(path, **pickled).status_code // 100 for path in ("/run", "/predict", "/")} == {4}


@pytest.fixture
def browser():
    """For one test only, since the later ones run event loops of their own."""
    yield from launch()


def test_the_command_line_and_the_viewer_send_a_key(cluster, page):
    command = [sys.executable, "-m", "whyserve", "predict", EXAMPLES[0], "--model=digits", "--url", cluster.gateway.url]
    assert "WHYSERVE_API_KEY" in run(command).stderr
    assert "\t2\t" in run(command, WHYSERVE_API_KEY=KEY).stdout
    page.goto(cluster.gateway.url)
    page.locator("#key").fill(KEY)
    page.get_by_role("button", name="Connect").click()
    page.locator("#key-form").wait_for(state="hidden")
    assert page.locator("#model option").all_inner_texts() == ["digits", "retina", "brain"]


def test_a_patients_name_is_in_no_log_metric_or_file(cluster):
    name, http = PATIENT.encode("latin-1"), cluster.gateway.http
    scan = dicom(instance(GREY))
    odd_values = scan.replace(b"MONOCHROME2 ", name + b" "), scan.replace(b"ISO_IR 100", b"Jane Doe  ")
    for route in ("/predict?model=digits", "/explain?model=digits&methods=none&fuse=image"):
        failures = [
            http.post(route, content=scan[:-50]),
            http.post(route, content=odd_values[0], headers={"x-request-id": "Jane"}),
            http.post(route, files={"image": ("Jane.dcm", scan[:400] + bytes(2 * MIB))}),
            http.post(route, json={"image": "Jane Doe!", "Jane": "Jane"}),
            http.post(route + "&frame=Jane", content=scan),
            http.post(route, content=scan, headers={"authorization": "Bearer Jane"}),
        ]
        assert {each.status_code // 100 for each in failures} == {4}
        assert "Jane" not in "".join(each.text + str(each.headers) for each in failures)
        http.post(route, content=odd_values[1], headers={"accept": "application/dicom"})
    for server in cluster.pods.values():
        server.http.get("/Jane?Jane=Jane")
        with socket.create_connection(("127.0.0.1", server.port)) as raw:
            raw.sendall(b"Jane Doe\r\n\r\n")
            raw.recv(100)
        assert "Jane" not in server.http.get("/metrics").text
    written = [path for path in cluster.folder.rglob("*") if path.is_file()]
    assert [path.name for path in written].count("server.log") >= len(cluster.pods)
    assert [path for path in written if b"Jane" in path.read_bytes() or "Jane" in path.name] == []


def test_a_chunked_upload_over_the_limit_is_refused_within_that_limit(cluster):
    worker = cluster.gateway.worker("Gateway")
    before = peak = worker.memory_info().rss

    def pieces():
        nonlocal peak
        for _ in range(1200):
            peak = max(peak, worker.memory_info().rss)
            yield IMAGE.ljust(MIB)

    for headers in ({}, {"connection": "close"}):
        refused = cluster.gateway.http.post("/predict", content=pieces(), headers=headers)
        assert (refused.status_code, "WHYSERVE_MAX_BODY_BYTES" in refused.text) == (413, True)
    print(f"\nmemory rose by {(peak - before) / MIB:.1f} MiB")
    assert peak - before < 1.05 * Settings().max_body_bytes  # the limit, and the socket's buffers


def test_a_long_explanation_arrives_through_nginx_while_a_plain_one_times_out(cluster, tmp_path):
    with nginx(cluster.gateway.url, tmp_path, "proxy_read_timeout 5s;") as proxy, ThreadPoolExecutor() as pool:
        url, http = f"{proxy}/explain?model=digits", cluster.gateway.http
        # The explainer is kept busy for as long as it takes nginx to give up on the plain request.
        with http.stream("POST", LONG, content=IMAGE, headers=NDJSON):
            streamed = pool.submit(http.post, url, content=IMAGE, headers=NDJSON)
            wait_until(lambda: cluster.explainer.metric("whyserve_work") == 2)
            assert http.post(url, content=IMAGE).status_code == 504
        *progress, result = map(json.loads, streamed.result().text.splitlines())
    assert (progress[0]["progress"]["stage"], result["target"]) == ("queued", "2")


@pytest.mark.parametrize("options", ["samples=10000", "methods=none&fuse=saliency,image&rbm_solver=sklearn"])
def test_an_abandoned_explanation_stops(cluster, options):
    def finished():
        return cluster.explainer.metric("whyserve_stage_duration_seconds_count", stage="total")

    before = finished()
    with socket.create_connection(("127.0.0.1", cluster.gateway.port)) as raw:
        head = f"POST /explain?model=retina&{options} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {KEY}\r\n"
        raw.sendall(f"{head}Content-Length: {len(IMAGE)}\r\n\r\n".encode() + IMAGE)
        wait_until(lambda: cluster.explainer.metric("whyserve_work", state="running") == 1)
        time.sleep(1)
    timed("from leaving to idle", lambda: wait_until(lambda: cluster.explainer.metric("whyserve_work") == 0))
    assert finished() == before


def test_mixed_requests_with_probes_give_no_fault_and_no_growth(cluster, promql):
    kinds = ["/explain", "bad", *["/predict"] * 18]

    def mixed(count):
        probes = Traffic(cluster.gateway, lambda number: ("/readyz", "/livez", "/metrics")[number % 3])
        with ThreadPoolExecutor(1) as pool:
            load = pool.submit(Traffic(cluster.gateway, lambda number: kinds[number % 20]).closed, 12, count)
            while not load.done():
                probes.open(rate=6, seconds=0.5)
        assert set(probes.outcomes) == {200}
        return load.result()

    mixed(600)
    before, load, after = resident(cluster), mixed(SOAK_REQUESTS), resident(cluster)
    print(
        f"\n{load.rate:.0f} requests/s; MiB before and after:", {k: (round(before[k]), round(after[k])) for k in after}
    )
    assert load.outcomes == {200: SOAK_REQUESTS * 19 // 20, 400: SOAK_REQUESTS // 20}
    assert all(after[role] < before[role] + 5 for role in before)


def test_every_dashboard_query_finds_data(cluster, promql):
    Traffic(cluster.gateway, lambda number: ("/predict", "/explain", "bad")[number % 3]).open(rate=3, seconds=3)
    for noise in np.random.default_rng(0).integers(0, 256, (300, 28, 28), np.uint8):  # Drift takes a hundred scans.
        cluster.gateway.http.post("/predict?model=digits", content=encode(noise)).raise_for_status()
    for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            query = target["expr"].replace("$__rate_interval", "5m")
            wait_until(lambda query=query: promql(query) or "gpu_memory" in query)


@pytest.mark.parametrize("route", ["/predict", "/explain"])
def test_at_five_times_capacity_every_request_gets_its_answer_or_a_429(cluster, route):
    def traffic():
        return Traffic(cluster.gateway, lambda _: route)

    count = 400 if route == "/predict" else 40
    calm, capacity = traffic().closed(1, 10).median, traffic().closed(16, count).rate
    for times in (5, 10, 20, 40):  # The capacity comes out too low if other tests had the cores just then.
        flood = traffic().open(times * capacity, seconds=max(2, 0.7 * count / capacity))
        if set(flood.outcomes) != {200}:
            break
    after = traffic().closed(1, 10).median
    print(f"\n{times} x {capacity:.0f}/s; {dict(flood.outcomes)}; median {calm:.4f} s before, {after:.4f} s after")
    assert set(flood.outcomes) == {200, 429}
    wait_until(lambda: sum(server.metric("whyserve_work") for server in cluster.pods.values()) == 0)


def test_stalled_uploads_and_unread_answers_cost_others_nothing_and_are_ended(cluster):
    gateway = cluster.gateway

    def ordinary():
        load = Traffic(gateway, lambda number: "/predict" if number % 20 else "/explain").closed(2, 600)
        assert load.outcomes == {200: 600}
        return np.quantile(load.seconds, 0.99)

    def held():
        return gateway.metric("whyserve_budget_bytes", kind="held")

    large = "/explain?model=retina&methods=none&fusion=none&include=traversals&traversal_steps=4"
    idle, before = ordinary(), gateway.metric("whyserve_slow_clients_total")
    with contextlib.ExitStack() as stack:
        for _ in range(50):
            reader = stack.enter_context(stalled(gateway, large, IMAGE, len(IMAGE)))
            assert reader.recv(12) == b"HTTP/1.1 200"
        for number in range(300):
            sent = bytes(60 * MIB if number < 4 else 1)
            upload = stack.enter_context(stalled(gateway, ("/predict", "/explain")[number % 2], sent, 64 * MIB))
        at_first, beside = held(), ordinary()
        print(f"\np99 {idle:.4f} s idle, {beside:.4f} s beside them; {at_first / MIB:.0f} MiB held")
        assert at_first > 400 * MIB
        timed("all ended", lambda: wait_until(lambda: held() < MIB))
        with upload.makefile("rb") as refusal:
            assert b"fell below 8,192 bytes a second" in refusal.read()  # This reads until the server closes.
    assert gateway.metric("whyserve_slow_clients_total") == before + 350


def test_a_flood_of_the_largest_images_stays_within_the_pods_memory(cluster):
    grey = np.add.outer(np.arange(10_000, dtype=np.uint16) // 80, np.arange(10_000, dtype=np.uint16) // 80)
    images = [
        encode(grey.astype(np.uint8), compress_level=1),
        dicom(grey),
        dicom(grey, uid.DeflatedExplicitVRLittleEndian),
    ]
    images += [encode(np.zeros((10_000, 10_000, 3), np.uint8), "JPEG"), encode(np.zeros((1, 55_000), np.uint8))]
    requests = list(itertools.product(images, [*BY_MEDIA_TYPE, NDJSON["accept"], None]))

    def ask(image, accept):
        path = "/explain?model=retina&methods=grad_cam&fusion=none" if accept else "/predict?model=retina"
        content, headers = io.BytesIO(image), {"accept": accept or "*/*"}
        with cluster.gateway.http.stream("POST", path, content=content, headers=headers) as response:
            assert not any(piece.startswith(b'{"error') for piece in response.iter_raw())
            return accept, response.status_code

    workers = [server.worker(role.title()) for role, server in cluster.pods.items()]
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(16) as pool:
        roots = {role: psutil.Process(server.process.pid) for role, server in cluster.pods.items()}
        peaks = {role: stack.enter_context(peak_resident(root)) for role, root in roots.items()}
        outcomes = Counter(pool.map(ask, *zip(*requests, strict=True)))
    print(f"\n{dict(outcomes)}; peak MiB:", {role: peak.most // MIB for role, peak in peaks.items()})
    assert {status for _, status in outcomes} <= {200, 413, 429}
    assert all(
        outcomes[accept, 200] or ask(images[0], accept) == (accept, 200) for accept in {each for _, each in requests}
    )
    assert all(peak.most < memory_limit(container_of(role)) for role, peak in peaks.items())
    assert all(map(is_alive, workers))


def test_a_light_explanation_waits_only_for_the_one_that_is_running(cluster):
    def ask(query):
        cluster.gateway.http.post(f"/explain?model=retina&fusion=none&{query}", content=IMAGE).raise_for_status()
        return query

    with ThreadPoolExecutor(5) as pool:
        asked = [pool.submit(ask, "samples=400") for _ in range(4)]
        wait_until(lambda: cluster.explainer.metric("whyserve_work") == 4)
        order = [each.result() for each in as_completed([*asked, pool.submit(ask, "methods=saliency")])]
    assert order.index("methods=saliency") <= 1


def test_a_new_replica_gets_its_share_and_leaves_without_losing_a_request(cluster, bento, tmp_path):
    def served(server):
        return server.metric("whyserve_predictions_total")

    with pod("predictor", bento, tmp_path) as second, Traffic(cluster.gateway).meanwhile(8) as load:
        wait_until(lambda: load.outcomes.total() > 50)
        cluster.predictor_ports.append(("127.0.0.1", second.port))
        try:
            start = served(cluster.predictor)
            timed("400 requests", lambda: wait_until(lambda: served(cluster.predictor) - start + served(second) > 400))
            share = served(second) / (served(cluster.predictor) - start + served(second))
            second.process.send_signal(signal.SIGTERM)
            assert second.process.wait(PATIENCE) == 0
            done = load.outcomes.total()
            wait_until(lambda: load.outcomes.total() > done + 50)
        finally:
            cluster.predictor_ports.pop()
    print(f"share of the new replica: {share:.2f}")
    assert 0.3 < share < 0.7
    assert set(load.outcomes) == {200}


def test_killed_runners_give_503s_and_return_and_the_autoscalers_queries_fall_to_zero(cluster, promql):
    http, queries = cluster.gateway.http, [*autoscaler_queries("predictor"), *autoscaler_queries("explainer")]

    def ask(route):
        return http.post(route, params={"model": "digits", **(CHEAP if route == "/explain" else {})}, content=IMAGE)

    with http.stream("POST", LONG, content=IMAGE, headers=NDJSON) as running:
        with Traffic(cluster.gateway).meanwhile(32) as load:
            wait_until(lambda: all(promql(f"{query} > 0") for query in queries))
            cluster.explainer.worker("Explainer").kill()
            *_, last = timed("503 in flight", lambda: list(running.iter_lines()))
            assert json.loads(last)["error"]["status"] == 503
        assert set(load.outcomes) == {200}  # /predict did not notice.
    assert timed("503 from a dead explainer", lambda: ask("/explain")).status_code == 503
    with Traffic(cluster.gateway).meanwhile(32) as load:
        wait_until(lambda: load.outcomes[200] and cluster.predictor.metric("whyserve_work") > 0)
        cluster.predictor.worker("Predictor").kill()
        before = load.outcomes.total()
        wait_until(lambda: load.outcomes[503] or load.outcomes.total() > before + 2000)
    assert set(load.outcomes) == {200, 503}
    assert http.get("/readyz").is_success
    timed("both back", lambda: wait_until(lambda: ask("/predict").is_success and ask("/explain").is_success))
    wait_until(lambda: all(promql(query) == [0] for query in queries))


def test_a_draining_runner_finishes_its_work_and_refuses_new_connections(cluster):
    """Last, because it ends the explainer."""

    def is_refused():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", cluster.explainer.port)) != 0

    worker, path = cluster.explainer.worker("Explainer"), "/explain?model=retina&samples=1000&fusion=none"
    with cluster.gateway.http.stream("POST", path, content=IMAGE, headers=NDJSON) as running:
        cluster.explainer.process.send_signal(signal.SIGTERM)
        wait_until(is_refused)
        assert is_alive(worker)
        assert cluster.gateway.http.post(path, content=IMAGE).status_code == 503
        *_, last = running.iter_lines()
    assert "attributions" in json.loads(last)
    assert cluster.explainer.process.wait(PATIENCE) == 0
