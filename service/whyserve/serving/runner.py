"""What the two runners share: their start, and their routes."""

from collections.abc import Callable
from typing import Any

import bentoml
from fastapi import Request, Response
from starlette.types import ASGIApp

from whyserve.core.settings import read_settings
from whyserve.model.bundle.manifest import HEAD
from whyserve.model.bundle.registry import Registry, open_all
from whyserve.serving.observability import gpu, metrics
from whyserve.serving.observability.context import current_request
from whyserve.serving.reloading import Reloader
from whyserve.serving.transport import wire
from whyserve.serving.transport.body import read_body
from whyserve.serving.transport.lines import Lines
from whyserve.serving.web.app import new_app
from whyserve.serving.web.connection import Connection
from whyserve.serving.web.middleware import Observed
from whyserve.serving.web.streaming import stream


def runner_app(role: str) -> ASGIApp:
    """POST /run, which streams what the service's `answers` method makes of the jobs."""
    app = new_app(openapi_url=None)

    @app.post("/run")
    async def run(request: Request) -> Response:
        connection = Connection(request)
        jobs = wire.unpack(await read_body(connection.body(), wire.LARGEST_CALL))
        current_request.get().ids = [job.header.request_id for job in jobs]
        answers: Callable[[list[wire.Job]], Lines] = bentoml.get_current_service().answers
        return await stream(connection, answers(jobs))

    @app.get("/versions")
    async def versions(keep: str = "") -> wire.LoadedVersions:
        """`keep` lists those that the gateway still serves."""
        registry: Registry[Any] = bentoml.get_current_service().registry
        for version in keep.split(","):
            registry.find(version)
        return wire.LoadedVersions(
            loaded=list(registry.loaded), broken=[each.version for each in registry.faults if each.version]
        )

    return Observed(app, role)


def announce(role: str, registry: Registry[Any], device: str) -> Reloader:
    """Start a loaded runner's metrics."""
    metrics.announce(role)
    if device == "cuda":
        gpu.watch_memory(role)
    return Reloader(role, registry, device)


def check_runtime_on_gpu() -> None:
    from whyserve.model.session import Graph

    Graph(open_all(read_settings())[0].read(HEAD), "cuda")
