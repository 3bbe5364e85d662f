"""A request to the gateway, read as far as its image, its options and its model."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import bentoml
from fastapi import Request

from whyserve.bundle.reading import Bundle
from whyserve.bundle.shelf import choose
from whyserve.imaging.decode import decode
from whyserve.imaging.picture import Picture
from whyserve.imaging.prepare import Scan, prepare
from whyserve.schema.options import ExplainOptions, PredictOptions
from whyserve.serving.access import check_key
from whyserve.serving.courier import Courier
from whyserve.serving.desk import Desk
from whyserve.serving.intake import read_request
from whyserve.serving.runner_client import RunnerClient
from whyserve.settings import Settings

Options = TypeVar("Options", PredictOptions, ExplainOptions)


@dataclass(frozen=True)
class Submission(Generic[Options]):
    image: bytes
    options: Options
    bundle: Bundle
    max_pixels: int

    def picture(self) -> Picture:
        return decode(self.image, self.max_pixels, self.options.frame, self.options.window)

    def scan(self) -> Scan:
        return prepare(self.picture(), self.bundle.manifest.input)


@dataclass(frozen=True)
class Front:
    """What the gateway's routes work with."""

    settings: Settings
    bundles: dict[str, Bundle]
    predict_desk: Desk
    explain_desk: Desk
    predictor: Courier
    explainer: RunnerClient

    def read(self, request: Request, body: bytes, kind: type[Options]) -> Submission[Options]:
        image, values = read_request(body, request.headers.get("content-type", ""), request.query_params.multi_items())
        options = kind.parse(values)
        bundle = self.bundles[choose(options.model, self.bundles, self.settings.default_model)]
        return Submission(image, options, bundle, self.settings.max_pixels)


def enter(request: Request) -> Front:
    """The only way to the models, so that no route can forget the key."""
    front: Front = bentoml.get_current_service().front
    check_key(request.headers.get("authorization", ""), front.settings)
    return front
