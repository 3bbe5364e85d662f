"""The gateway's BentoML service."""

import asyncio
from functools import partial
from typing import Any

import bentoml

from whyserve.core.errors import ConfigurationError
from whyserve.core.settings import read_settings
from whyserve.serving.explainer import Explainer
from whyserve.serving.gateway import open_inference, viewer
from whyserve.serving.gateway.admission import Budget
from whyserve.serving.gateway.dataplane import DataPlane
from whyserve.serving.gateway.rest.access import with_origins
from whyserve.serving.gateway.rest.draining import DrainBody
from whyserve.serving.gateway.rest.metering import Metered
from whyserve.serving.gateway.rest.routes import app
from whyserve.serving.gateway.rollout import Rollout
from whyserve.serving.lifecycle import preflight, service_options, start_worker
from whyserve.serving.observability import metrics
from whyserve.serving.predictor import Predictor
from whyserve.serving.reloading import Reloader
from whyserve.serving.transport.client import RunnerClient
from whyserve.serving.web.middleware import Observed

settings = read_settings()
budget = Budget(settings)
viewer.add_routes(app)
open_inference.add_routes(app)

# The explainer sends a line every second, so one that is silent for this long is frozen or cut off.
_EXPLAINER_SILENCE_SECONDS = 30
_LIVENESS_SECONDS = 4


@bentoml.service(**service_options())
@bentoml.asgi_app(
    Observed(Metered(DrainBody(with_origins(app, settings)), budget.pool, bool(settings.api_keys)), "gateway")
)
class Gateway:
    # A dependency makes BentoML start that runner here. Its client is not used: see RunnerClient.
    if settings.predictor_url is None:
        local_predictor = bentoml.depends(Predictor)
    if settings.explainer_url is None:
        local_explainer = bentoml.depends(Explainer)

    @bentoml.on_deployment
    @staticmethod
    def check() -> None:
        preflight()

    def __init__(self) -> None:
        start_worker("gateway")
        self.models = Rollout(settings)
        self.reloader = Reloader("gateway", self.models.registry, "cpu")
        metrics.announce("gateway")
        for runner in ("predictor", "explainer"):
            metrics.RETRIES.labels(runner)

    @bentoml.on_startup
    async def connect(self) -> None:
        self.predictor = _client("predictor", settings.predictor_url, Predictor, None)
        self.explainer = _client("explainer", settings.explainer_url, Explainer, _EXPLAINER_SILENCE_SECONDS)
        addresses = {self.predictor: settings.predictor_url, self.explainer: settings.explainer_url}
        self.own_runners = [runner for runner, url in addresses.items() if url is None]
        self.data_plane = DataPlane(settings, budget, self.models, self.predictor.run, self.explainer.run)
        self.reloader.start(
            settings.reload_seconds,
            partial(self.models.step, self.predictor.loaded_versions, self.explainer.loaded_versions),
        )
        # An explainer elsewhere may be down or scaled to zero, and must not hold /predict back.
        self.awaited = [self.predictor] if settings.explainer_url else [self.predictor, self.explainer]

    @bentoml.on_shutdown
    async def disconnect(self) -> None:
        await self.predictor.close()
        await self.explainer.close()

    async def own_runners_metrics(self) -> list[bytes]:
        """Those of the runners that the gateway started itself, which have no port for Prometheus to scrape."""
        found = await asyncio.gather(*(runner.metrics(_LIVENESS_SECONDS) for runner in self.own_runners))
        return [each for each in found if each]

    async def __is_ready__(self) -> bool:
        """Ready once the runners have been. After that, a runner's absence is a 503 on its own route."""
        self.awaited = [runner for runner in self.awaited if not await runner.is_ready()]
        return not self.awaited

    async def __is_alive__(self) -> bool:
        """False while a runner that the gateway started itself, and that has been ready, is dead."""
        if any(runner in self.awaited for runner in self.own_runners):
            await self.__is_ready__()
        watched = [runner for runner in self.own_runners if runner not in self.awaited]
        return all(await asyncio.gather(*(runner.is_ready(_LIVENESS_SECONDS) for runner in watched)))


def _client(role: str, url: str | None, service: Any, longest_silence: float | None) -> RunnerClient:
    url = url or service.url
    if url is None:  # BentoML would go on to load the runner, and PyTorch with it, inside the gateway.
        raise ConfigurationError(f"The gateway has no address for the {role}. Set WHYSERVE_{role.upper()}_URL.")
    return RunnerClient(role, url, settings.timeout, longest_silence)
