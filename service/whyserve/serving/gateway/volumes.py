"""Assessing a volume in the gateway: a thread decodes its frames, and the predictor classifies them."""

import asyncio
import threading
from concurrent.futures import CancelledError, Future
from dataclasses import replace

from whyserve.core.errors import require_memory
from whyserve.core.options import PredictOptions
from whyserve.core.results import PredictResult
from whyserve.explain.cost import prediction_bytes
from whyserve.explain.planning import normal_label
from whyserve.images.prepare import Sample
from whyserve.model.volumes import Assessment, assess
from whyserve.serving.gateway.admission import Admission
from whyserve.serving.gateway.coalescing import Coalescer
from whyserve.serving.gateway.memory import Reservation
from whyserve.serving.gateway.request import COPIES, Options, Request

_AS_OBJECTS = 3  # A result takes this many times the memory of its JSON.


async def assessed(
    request: Request[Options], reservation: Reservation, admission: Admission, predictor: Coalescer
) -> Request[Options]:
    request = replace(request, is_pinned=True)
    loop, manifest, abandoned = asyncio.get_running_loop(), request.bundle.manifest, threading.Event()
    per_frame = _AS_OBJECTS * prediction_bytes(manifest)

    async def classify(jobs: list[bytes]) -> list[PredictResult]:
        return list(map(PredictResult.model_validate_json, await predictor.send_all(jobs)))

    def submit(scans: list[Sample]) -> Future[list[PredictResult]]:
        if abandoned.is_set():
            raise CancelledError
        return asyncio.run_coroutine_threadsafe(classify([request.job(scan, PredictOptions()) for scan in scans]), loop)

    def work(memory: int) -> Assessment:
        with request.volume(memory) as volume:
            require_memory(per_frame * len(volume.frames), volume.reading.memory)
            return assess(volume, manifest.input, submit, normal_label(request.options, manifest))

    try:
        assessment = await admission.compute("volume", reservation.caller, work, COPIES * request.size, is_long=True)
    finally:
        abandoned.set()
    done = replace(request, assessment=assessment)
    reservation.charge(body=done.size, frames=per_frame * len(assessment.result.frames or ()))
    return done
