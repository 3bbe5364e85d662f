"""Scans as the service decodes them, for the viewer."""

import math
from dataclasses import replace

from whyserve.core.errors import require_memory
from whyserve.core.options import PredictOptions
from whyserve.images.dicom import multipart
from whyserve.images.volumes.reading import read_at_once
from whyserve.render.original import Original
from whyserve.serving.gateway.request import Request

_LONGEST_SIDE = 2048
_VOLUME_PIXELS = 32 * 2**20  # in all of a volume's frames together


def most_bytes(request: Request[PredictOptions]) -> int:
    return 4 * (_VOLUME_PIXELS if request.options.frame == "all" else _LONGEST_SIDE**2)


def draw(request: Request[PredictOptions], memory: int) -> tuple[bytes, str]:
    """The upright frame as a PNG or, with frame=all, every frame in spatial order; and the media type."""
    steps = request.bundle.manifest.input
    as_frames = replace(request.read_options, neighbours=1, dimensions=2, sequences=())
    if isinstance(request.image, dict):
        request = replace(request, image=request.image.get(next(iter(steps.sequences), ""), request.image))
    if request.options.frame != "all":
        with replace(request, read_options=as_frames).options_within(memory) as options:
            frame = read_at_once(request.image, replace(options, frame=options.frame or 0))
            assert frame
            return Original.of(frame, steps, options).preview(_LONGEST_SIDE), "image/png"
    with replace(request, read_options=replace(as_frames, is_displayed=True)).volume(memory) as volume:
        require_memory(most_bytes(request), volume.options.memory)
        side = min(_LONGEST_SIDE, math.isqrt(_VOLUME_PIXELS // len(volume.frames)))
        drawn = {}
        for index, frame in volume.read():
            volume.options.check_wanted()
            drawn[index] = Original.of(frame, steps, volume.options).preview(side)
        return multipart.join([drawn[index] for index in volume.frames], b"image/png"), "multipart/related"
