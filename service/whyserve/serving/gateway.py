"""The gateway: it validates options, decodes the image, and hands a runner the pixels."""

import asyncio
from typing import Any

import bentoml
from fastapi import Request, Response

from whyserve._version import __version__
from whyserve.bundle.shelf import choose, open_all
from whyserve.description import ModelDescription, ModelList, describe_model
from whyserve.errors import ConfigurationError
from whyserve.imaging.decode import decode
from whyserve.imaging.prepare import prepare
from whyserve.plan import resolve
from whyserve.schema.options import ExplainOptions, PredictOptions
from whyserve.schema.results import NOTICE, ExplainResult, PredictResult
from whyserve.serving import wire
from whyserve.serving.explainer import Explainer
from whyserve.serving.intake import read_request
from whyserve.serving.lifecycle import end_with_supervisors, preflight, service_options
from whyserve.serving.openapi import image_request, problems
from whyserve.serving.predictor import Predictor
from whyserve.serving.runner_client import RunnerClient
from whyserve.serving.web import Observed, json_response, new_app, read_body, while_connected
from whyserve.settings import read_settings

app = new_app(title="whyserve", version=__version__, description=f"Classifies images and says why. {NOTICE}")
settings = read_settings()


@bentoml.service(**service_options())
@bentoml.asgi_app(Observed(app, "gateway"))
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
        end_with_supervisors()
        self.bundles = open_all(settings)

    @bentoml.on_startup
    async def connect(self) -> None:
        self.predictor = _client("predictor", settings.predictor_url, Predictor)
        self.explainer = _client("explainer", settings.explainer_url, Explainer)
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


def _client(role: str, url: str | None, service: Any) -> RunnerClient:
    url = url or service.url
    if url is None:  # BentoML would go on to load the runner, and PyTorch with it, inside the gateway.
        raise ConfigurationError(f"The gateway has no address for the {role}. Set WHYSERVE_{role.upper()}_URL.")
    return RunnerClient(role, url, settings.timeout)


async def _forward(request: Request, kind: type[PredictOptions | ExplainOptions], runner: RunnerClient) -> Response:
    bundles = bentoml.get_current_service().bundles
    body = await read_body(request, settings.max_body_bytes)

    def job() -> bytes:
        image, values = read_request(body, request.headers.get("content-type", ""), request.query_params.multi_items())
        options = kind.parse(values)
        bundle = bundles[choose(options.model, bundles, settings.default_model)]
        if isinstance(options, ExplainOptions):
            resolve(options, bundle.manifest)  # Refuse now, not after a wait in the explainer's queue.
        return wire.pack(bundle, prepare(decode(image, settings.max_pixels), bundle.manifest.input), options)

    return json_response(await while_connected(request, runner.run(await asyncio.to_thread(job))))


@app.post(
    "/predict",
    response_model=PredictResult,
    responses=problems(),
    openapi_extra=image_request(PredictOptions),
)
async def predict(request: Request) -> Response:
    """Classify one PNG or JPEG image."""
    return await _forward(request, PredictOptions, bentoml.get_current_service().predictor)


@app.post(
    "/explain",
    response_model=ExplainResult,
    responses=problems(),
    openapi_extra=image_request(ExplainOptions),
)
async def explain(request: Request) -> Response:
    """Classify one PNG or JPEG image, and attribute the answer to its pixels and latents."""
    return await _forward(request, ExplainOptions, bentoml.get_current_service().explainer)


@app.get("/models")
async def models() -> ModelList:
    """The models that are served."""
    bundles = bentoml.get_current_service().bundles
    default = next(iter(bundles)) if len(bundles) == 1 else settings.default_model
    return ModelList(models=[describe_model(bundle) for bundle in bundles.values()], default=default)


@app.get("/models/{name}", responses=problems(404))
async def model(name: str) -> ModelDescription:
    """One model, and what it offers."""
    bundles = bentoml.get_current_service().bundles
    return describe_model(bundles[choose(name, bundles, None)])


@app.get("/", include_in_schema=False)
async def index() -> dict[str, str]:
    return {"name": "whyserve", "version": __version__, "notice": NOTICE, "openapi": "/openapi.json"}
