"""The real Prometheus, and a stand-in for prometheus-adapter that answers the autoscalers by the adapter's own rule."""

import json
import re
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote, urlsplit

import yaml

from loadtest.cluster.control_plane import Api, direct
from loadtest.cluster.manifests import Object, program
from loadtest.servers import DIRECT, ROOT, answers, await_start, free_port, running

_MONITORING = ROOT / "k8s/monitoring"
_GROUP, _VERSION = "custom.metrics.k8s.io", "v1beta2"
(_RULE,) = yaml.safe_load((_MONITORING / "adapter-values.yaml").read_text())["rules"]["custom"]


def query_for(series: str, namespace: str, pods: list[str]) -> str:
    """The rule's query, filled in as the adapter fills it in."""
    fields = {"Series": series, "GroupBy": "pod", "LabelMatchers": f'namespace="{namespace}",pod=~"{"|".join(pods)}"'}
    return re.sub(r"<<\.(\w+)>>", lambda found: fields[found[1]], _RULE["metricsQuery"])


@contextmanager
def prometheus(api: Api) -> Iterator[str]:
    """It finds the pods through the API server, by scrape-config.yaml."""
    configuration, url = yaml.safe_load((_MONITORING / "scrape-config.yaml").read_text()), f"127.0.0.1:{free_port()}"
    configuration["scrape_configs"][0]["kubernetes_sd_configs"][0]["kubeconfig_file"] = str(api.kubeconfig)
    (api.folder / "prometheus.yml").write_text(yaml.safe_dump(configuration))
    command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with running(
        [*command, f"--web.listen-address={url}"], log := api.folder / "prometheus.log", None, direct()
    ) as process:
        await_start(process, log, lambda: answers(f"http://{url}/-/ready"))
        yield f"http://{url}"


class _Adapter:
    def __init__(self, api: Api, prometheus_url: str) -> None:
        self._api, self._url = api, prometheus_url

    def answer(self, target: str) -> Object | None:
        address, series = urlsplit(target), self._series()
        if (path := unquote(address.path)) == f"/apis/{_GROUP}/{_VERSION}":
            shared = {"singularName": "", "namespaced": True, "kind": "MetricValueList", "verbs": ["get"]}
            resources = [{"name": f"pods/{name}", **shared} for name in series]
            return {
                "kind": "APIResourceList",
                "apiVersion": "v1",
                "groupVersion": f"{_GROUP}/{_VERSION}",
                "resources": resources,
            }
        asked = re.fullmatch(rf"/apis/{_GROUP}/{_VERSION}/namespaces/([\w-]+)/pods/\*/(\w+)", path)
        if not asked or asked[2] not in series:
            return None
        namespace, name = asked.groups()
        pods = [
            each["metadata"]["name"]
            for each in self._api.get(f"/api/v1/namespaces/{namespace}/pods?{address.query}")["items"]
        ]
        items = [
            {
                "describedObject": {
                    "kind": "Pod",
                    "apiVersion": "/v1",
                    "namespace": namespace,
                    "name": each["metric"]["pod"],
                },
                "metric": {"name": name},
                "timestamp": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
                "value": f"{round(1000 * float(each['value'][1]))}m",
            }
            for each in self._ask(query_for(series[name], namespace, pods))
        ]
        return {"kind": "MetricValueList", "apiVersion": f"{_GROUP}/{_VERSION}", "metadata": {}, "items": items}

    def _series(self) -> dict[str, str]:
        """Those that the rule finds, by the names that it gives them."""
        found = {each["metric"]["__name__"] for each in self._ask(_RULE["seriesQuery"])}
        pattern, template = (
            re.compile(_RULE["name"]["matches"]),
            re.sub(r"\$\{(\d+)\}", r"\\g<\1>", _RULE["name"]["as"]),
        )
        return {match.expand(template): each for each in found if (match := pattern.match(each))}

    def _ask(self, query: str) -> Any:
        return (
            DIRECT.get(f"{self._url}/api/v1/query", params={"query": query}).raise_for_status().json()["data"]["result"]
        )


@contextmanager
def custom_metrics(api: Api, prometheus_url: str) -> Iterator[None]:
    """Serve the custom metrics API, behind the API server's own aggregator."""
    adapter = _Adapter(api, prometheus_url)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            answer = adapter.answer(self.path)
            self.send_response(200 if answer else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer or {}).encode())

        def log_message(self, *_: Any) -> None:
            """Keep the requests off the terminal."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(api.folder / "certs/apiserver.crt", api.folder / "certs/apiserver.key")
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        service = {"name": "adapter", "namespace": "default"}
        external = {"type": "ExternalName", "externalName": "localhost"}
        api.apply({"apiVersion": "v1", "kind": "Service", "metadata": service, "spec": external})
        spec = {"group": _GROUP, "version": _VERSION, "groupPriorityMinimum": 100, "versionPriority": 100}
        spec |= {"service": {**service, "port": server.server_port}, "insecureSkipTLSVerify": True}
        name = {"name": f"{_VERSION}.{_GROUP}"}
        api.apply({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": name, "spec": spec})
        try:
            yield
        finally:
            server.shutdown()
