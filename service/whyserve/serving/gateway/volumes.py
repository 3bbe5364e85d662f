"""Assessing a volume in the gateway: a thread decodes its frames, and the predictor classifies them."""

import asyncio
from concurrent.futures import Future
from dataclasses import replace

from whyserve.core.errors import require_memory
from whyserve.core.options import PredictOptions
from whyserve.core.results import PredictResult
from whyserve.explain.cost import prediction_bytes
from whyserve.explain.planning import normal_label
from whyserve.images.readers import is_series
from whyserve.images.sample import Sample
from whyserve.model.volumes import Assessment, assess
from whyserve.serving.gateway.admission import Admission
from whyserve.serving.gateway.coalescing import Coalescer
from whyserve.serving.gateway.drift import DriftMonitor
from whyserve.serving.gateway.memory import Reservation
from whyserve.serving.gateway.request import Decoded, Options, Request
from whyserve.serving.transport.wire import Reading

_AS_OBJECTS = 3  # A result takes this many times the memory of its JSON.


async def assessed(
    request: Request[Options], reservation: Reservation, admission: Admission, predictor: Coalescer, drift: DriftMonitor
) -> tuple[Assessment, Decoded | None]:
    """The volume's answer, and its key frame if the request needs that. One version of the model classifies all."""
    request = replace(request, is_pinned=True)
    loop, manifest = asyncio.get_running_loop(), request.bundle.manifest
    per_frame = _AS_OBJECTS * prediction_bytes(manifest)
    readings: list[Reading | None] = []

    async def classify(jobs: list[bytes]) -> list[PredictResult]:
        answers = await predictor.send_all(jobs)
        readings.extend(each.reading for each in answers)
        return [PredictResult.model_validate_json(each.result) for each in answers]

    def submit(samples: list[Sample]) -> Future[list[PredictResult]]:
        request.read_options.check_wanted()
        return asyncio.run_coroutine_threadsafe(
            classify([request.job(each, PredictOptions()) for each in samples]), loop
        )

    def work(memory: int) -> tuple[Assessment, Decoded | None]:
        with request.volume(memory) as volume:
            require_memory(per_frame * len(volume.frames), volume.options.memory)
            assessment = assess(volume, manifest, submit, normal_label(request.options, manifest))
            key = assessment.key_frame(volume, request.options)
            return assessment, request.prepare(key, volume.options) if key else None

    assessment, key = await admission.compute("volume", reservation.caller, work, request.base_memory, is_long=True)
    drift.add(request.bundle, readings[assessment.key_turn])  # A volume counts as one scan.
    member = len(key.original.file) if key and key.original and is_series(request.image) else 0
    reservation.charge(body=request.size + member, frames=per_frame * len(assessment.result.frames or ()))
    return assessment, key
