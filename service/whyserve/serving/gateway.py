"""The gateway: it validates options, decodes the image, and hands a runner the pixels."""

from typing import Any

import bentoml

from whyserve.bundle.shelf import open_all
from whyserve.errors import ConfigurationError
from whyserve.serving import metrics
from whyserve.serving.access import with_origins
from whyserve.serving.courier import Courier
from whyserve.serving.desk import Desk
from whyserve.serving.explainer import Explainer
from whyserve.serving.lifecycle import preflight, service_options, start_worker
from whyserve.serving.lingering import Lingering
from whyserve.serving.observing import Observed
from whyserve.serving.predictor import Predictor
from whyserve.serving.routes import app
from whyserve.serving.runner_client import RunnerClient
from whyserve.serving.submission import Front
from whyserve.settings import read_settings

settings = read_settings()

# The explainer sends a line every second, so one that is silent for this long is frozen or cut off.
_EXPLAINER_SILENCE_SECONDS = 30


@bentoml.service(**service_options())
@bentoml.asgi_app(Observed(Lingering(with_origins(app, settings)), "gateway"))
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
        self.bundles = open_all(settings)
        metrics.announce("gateway", self.bundles, "cpu")
        for runner in ("predictor", "explainer"):
            metrics.RETRIES.labels(runner)

    @bentoml.on_startup
    async def connect(self) -> None:
        self.predictor = _client("predictor", settings.predictor_url, Predictor, None)
        self.explainer = _client("explainer", settings.explainer_url, Explainer, _EXPLAINER_SILENCE_SECONDS)
        courier = Courier(self.predictor.run, settings.max_batch)
        self.front = Front(settings, self.bundles, Desk(settings), Desk(settings), courier, self.explainer)
        # An explainer elsewhere may be down or scaled to zero, and must not hold /predict back.
        self.awaited = [self.predictor] if settings.explainer_url else [self.predictor, self.explainer]

    @bentoml.on_shutdown
    async def disconnect(self) -> None:
        await self.predictor.close()
        await self.explainer.close()

    async def __is_ready__(self) -> bool:
        """Ready once the runners have been. After that, a runner's absence is a 503 on its own route."""
        self.awaited = [runner for runner in self.awaited if not await runner.is_ready()]
        return not self.awaited


def _client(role: str, url: str | None, service: Any, longest_silence: float | None) -> RunnerClient:
    url = url or service.url
    if url is None:  # BentoML would go on to load the runner, and PyTorch with it, inside the gateway.
        raise ConfigurationError(f"The gateway has no address for the {role}. Set WHYSERVE_{role.upper()}_URL.")
    return RunnerClient(role, url, settings.timeout, longest_silence)
