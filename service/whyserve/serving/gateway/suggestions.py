"""Which other models a scan would suit, for the viewer to offer when it is unlike the chosen model's data."""

import math
from functools import partial

from whyserve.core.errors import (
    BadOptionError,
    MalformedInputError,
    NotAnImageError,
    TooLargeError,
    UnsuitableImageError,
)
from whyserve.core.options import PredictOptions
from whyserve.core.results import PredictResult
from whyserve.explain.cost import prediction_bytes
from whyserve.images.sample import Sample
from whyserve.serving.gateway.admission import Admission
from whyserve.serving.gateway.coalescing import Coalescer
from whyserve.serving.gateway.memory import Reservation
from whyserve.serving.gateway.request import Request


async def suits(
    request: Request[PredictOptions], reservation: Reservation, admission: Admission, predictor: Coalescer
) -> bool:
    """Whether the request's model finds the scan like its training data. A model that cannot tell is never offered.

    Nobody sent the scan to this model, so it counts neither as one of its predictions nor towards its drift.
    """
    manifest = request.bundle.manifest
    if manifest.novelty_threshold is None:
        return False
    reservation.charge(answer=8 * math.prod(manifest.input.shape) + prediction_bytes(manifest))
    try:
        sample = await admission.compute("decode", reservation.caller, partial(_sample, request), request.base_memory)
    except (BadOptionError, MalformedInputError, NotAnImageError, TooLargeError, UnsuitableImageError):
        return False
    answer = await predictor.send(request.uncounted_job(sample))
    return PredictResult.model_validate_json(answer.result).verdict.status != "unreliable"


def _sample(request: Request[PredictOptions], memory: int) -> Sample:
    """The model's input. For a 2-D model, a volume's middle frame stands for all of them."""
    if decoded := request.decode(memory):
        return decoded.sample
    with request.volume(memory) as volume:
        middle = list(volume.frames)[len(volume.frames) // 2]
        return request.prepare(volume.frame(middle), volume.options).sample
