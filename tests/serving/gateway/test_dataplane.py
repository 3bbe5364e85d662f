"""The data plane with no web framework, and runners that the tests play."""

import asyncio
import sys
import threading

import numpy as np
import pytest

from tests.decoding import GREY
from tests.files import dicom
from tests.processes import run
from tests.support import EXAMPLES, encode
from whyserve.core.errors import BusyError, TooLargeError
from whyserve.core.settings import Settings
from whyserve.images.readers.dicom import DicomReader
from whyserve.render.formats import BY_MEDIA_TYPE
from whyserve.serving.gateway.admission import Budget
from whyserve.serving.gateway.dataplane import DataPlane
from whyserve.serving.gateway.memory import MemoryPool, Reservation
from whyserve.serving.gateway.request import Upload
from whyserve.serving.gateway.rollout import Rollout
from whyserve.serving.observability import metrics
from whyserve.serving.transport import wire
from whyserve.serving.transport.body import Body


def upload(model, image=None, pool=None, **options):
    async def pieces():
        yield image or EXAMPLES[0].read_bytes()

    reservation = Reservation(pool or MemoryPool(2**30, 1), "caller")
    return Upload("0" * 32, reservation, Body(pieces()), lambda body, memory: (body, {"model": model, **options}))


def with_a_stuck_retina(work, **settings):
    """Like the real predictor, this one answers a call's jobs together. It answers none for retina until the end."""

    async def main():
        released = asyncio.Event()

        async def predictor(body):
            models = [job.header.model for job in wire.unpack(body)]
            yield b""
            if "retina" in models:
                await released.wait()
            for model in models:
                yield model.encode()

        chosen = Settings(models=["digits", "retina"], **settings)
        async with asyncio.timeout(60):
            await work(DataPlane(chosen, Budget(chosen), Rollout(chosen), predictor, None), released)

    asyncio.run(main())


def test_a_fast_models_predictions_do_not_wait_for_a_slow_ones():
    async def work(plane, released):
        tasks = [asyncio.create_task(plane.predict(upload(model))) for model in ("retina", "digits") * 6]
        assert await asyncio.gather(*tasks[1::2]) == [b"digits"] * 6
        assert not any(task.done() for task in tasks[::2])
        released.set()
        assert await asyncio.gather(*tasks[::2]) == [b"retina"] * 6

    with_a_stuck_retina(work)


def test_a_cancelled_call_gives_its_place_back():
    async def work(plane, released):
        stuck = asyncio.create_task(plane.predict(upload("retina")))
        await asyncio.sleep(0)
        with pytest.raises(BusyError):
            await plane.predict(upload("digits"))
        stuck.cancel()
        await asyncio.wait([stuck])
        assert await plane.predict(upload("digits")) == b"digits"

    with_a_stuck_retina(work, gateway_queue=1)


@pytest.mark.parametrize(
    ("shape", "media_type", "options"),
    [
        ((6000, 6000), "application/json", {"window": "auto"}),
        ((4000, 4000), "application/dicom", {}),
        ((2500, 8000), "multipart/related", {}),
        ((28, 28), "application/x-npz", {"include": "traversals", "traversal_steps": 64}),
    ],
)
def test_what_cannot_fit_is_refused_before_the_explainer_hears_of_it(shape, media_type, options):
    async def work(plane, released):
        request = upload("retina", encode(np.zeros(shape, np.uint8)), MemoryPool(2**27, 1), **options)
        with pytest.raises(TooLargeError, match="MiB of memory"):
            await plane.explain(request, BY_MEDIA_TYPE[media_type])

    with_a_stuck_retina(work, memory_bytes=2**31 - 2**28)


def test_it_knows_every_spec_and_loads_no_heavy_library_or_web_framework():
    script = "import sys, whyserve.serving.gateway.dataplane; print(*sys.modules)"
    loaded = set(run([sys.executable, "-c", script]).stdout.split())
    assert {
        "whyserve.explain.methods.deeplift",
        "whyserve.explain.fusion.rbm",
        "whyserve.render.formats.report",
    } < loaded
    assert not loaded & {"torch", "onnxruntime", "scipy.special", "scipy.ndimage", "sklearn", "matplotlib"}
    assert not loaded & {"bentoml", "fastapi", "starlette", "aiohttp"}


@pytest.mark.parametrize("route", ["preview", "predict", "explain"])
def test_a_volumes_work_shows_in_a_gauge_and_stops_when_its_caller_leaves(monkeypatch, route):
    decoded, go_on, images = [], threading.Event(), DicomReader.images

    def slow(reader, numbers):
        for image in images(reader, numbers):
            decoded.append(image)
            go_on.wait()
            yield image

    def running():
        return metrics.LARGE_TASKS.labels("gateway", "running")._value.get()

    async def until(holds):
        while not holds():
            await asyncio.sleep(0.01)

    async def work(plane, released):
        request, before = upload("retina", dicom(np.zeros((200, 8, 8), np.uint8)), frame="all"), running()
        call = asyncio.create_task(getattr(plane, route)(request, *[BY_MEDIA_TYPE["image/png"]] * (route == "explain")))
        try:
            await until(lambda: decoded)  # Any sooner, the work could end before the gauge is read.
            call.cancel()
            await asyncio.wait([call])
            assert running() == before + 1
        finally:
            go_on.set()
        await until(lambda: running() == before)

    monkeypatch.setattr(DicomReader, "images", slow)
    with_a_stuck_retina(work)
    assert len(decoded) == 1


@pytest.mark.parametrize(
    ("setting", "image"),
    [("max_body_bytes", GREY), ("max_pixels", GREY), ("max_frames", [GREY] * 3), ("max_volume_bytes", [GREY] * 3)],
)
def test_a_refusal_names_its_setting(setting, image):
    async def work(plane, released):
        with pytest.raises(TooLargeError, match=f"WHYSERVE_{setting.upper()}"):
            await plane.predict(upload("digits", dicom(np.array(image))))

    with_a_stuck_retina(work, **{setting: 2})


@pytest.mark.parametrize("shape", [(1, 60_000), (60_000, 1), (400, 9000)])
def test_a_long_strip_gets_no_capture(shape):
    async def work(plane, released):
        with pytest.raises(TooLargeError, match="only if the other"):
            await plane.explain(upload("retina", encode(np.zeros(shape, np.uint8))), BY_MEDIA_TYPE["application/dicom"])

    with_a_stuck_retina(work)
