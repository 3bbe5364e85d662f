"""Scans as the service decodes them, for the viewer."""

import math

from whyserve.core.errors import require_memory
from whyserve.core.options import PredictOptions
from whyserve.images.dicom import multipart
from whyserve.render.figures.pictures import PREVIEW_SIDE, preview
from whyserve.serving.gateway.request import Request

_VOLUME_PIXELS = 32 * 2**20  # in all of a volume's frames together


def most_bytes(request: Request[PredictOptions]) -> int:
    return 4 * (_VOLUME_PIXELS if request.options.frame == "all" else PREVIEW_SIDE**2)


def draw(request: Request[PredictOptions], memory: int) -> tuple[bytes, str]:
    """The upright frame as a PNG or, with frame=all, every frame in spatial order; and the media type."""
    background = request.bundle.manifest.input.background
    if request.options.frame != "all":
        with request.chosen(memory) as chosen:
            return preview(chosen.picture(), background), "image/png"
    with request.volume(memory) as volume:
        require_memory(most_bytes(request), volume.reading.memory)
        side = min(PREVIEW_SIDE, math.isqrt(_VOLUME_PIXELS // len(volume.frames)))
        drawn = {index: preview(picture, background, side) for index, picture in volume.pictures()}
        return multipart.join([drawn[index] for index in volume.frames], b"image/png"), "multipart/related"
