"""Scans as the service decodes them, for the viewer. They keep their real values, which the page windows itself.

A preview is a multipart body of deflated parts: a `Preview` as JSON, and then each of its pictures' values.
"""

import math
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import PIL.Image
from pydantic import BaseModel

from whyserve.core.errors import require_memory
from whyserve.core.options import PredictOptions
from whyserve.core.types import Values
from whyserve.images.dicom import multipart
from whyserve.images.display import GreyScale, eight_bit, grey_scale, to_levels
from whyserve.images.geometry import TURNS, upright
from whyserve.images.image import DisplayHints, Grid, Image
from whyserve.images.readers.base import ReadOptions
from whyserve.images.volumes.reading import read_at_once
from whyserve.images.volumes.sequences import is_array
from whyserve.images.volumes.spacing import uneven_places
from whyserve.images.volumes.volume import Frame
from whyserve.render.figures.pictures import fitted
from whyserve.render.figures.planes import extent_of, frame_number, views_of
from whyserve.render.original import shown_window
from whyserve.serving.gateway.request import Request

MEDIA_TYPE = "multipart/related"

_LONGEST_SIDE = 2048
_VOLUME_PIXELS = 32 * 2**20  # in all of a volume's pictures together
_CURVE_POINTS = 1024


class Picture(BaseModel):
    """One frame of one sequence."""

    shape: tuple[int, ...]  # [C, H, W]
    type: str  # NumPy's name for that of its values
    aspect: float  # its width over its height, in the patient
    low: float  # the value at which the window that it opens in starts
    high: float
    curve: list[int] | None  # the levels from `low` to `high`, unless they rise evenly
    is_inverted: bool
    is_measured: bool


class Space(BaseModel):
    """How a 3-D model's volume is cut into planes. Axes are those of the stored [z, y, x]."""

    shape: tuple[int, ...]
    extent: list[float]
    views: list[dict[str, object]]
    frame_numbers: list[int]  # of each stored slice


class Preview(BaseModel):
    frames: list[list[Picture]]  # each with a picture for each sequence
    space: Space | None  # If given, the frames are the volume's stored slices. Otherwise they are upright.


class _Packed(NamedTuple):
    picture: Picture
    values: bytes


def is_volume(request: Request[PredictOptions]) -> bool:
    return request.options.frame == "all" or request.bundle.manifest.input.is_volumetric


def most_bytes(request: Request[PredictOptions]) -> int:
    return 4 * (_VOLUME_PIXELS if is_volume(request) else min(_VOLUME_PIXELS, _sequences(request) * _LONGEST_SIDE**2))


def draw(request: Request[PredictOptions], memory: int) -> bytes:
    """One frame; or every frame in spatial order, with frame=all or for a 3-D model."""
    space, is_volumetric = None, request.bundle.manifest.input.is_volumetric
    if not (is_volumetric or is_array(request.image)):  # A stack's frames share one grey scale, for any model.
        request = replace(request, read_options=replace(request.read_options, is_displayed=True))
    if is_volume(request) and not is_volumetric:
        with request.volume(memory) as volume:
            require_memory(most_bytes(request), volume.options.memory)
            side = _side(request, len(volume.frames))
            drawn = {index: _of_frame(frame, request, volume.options, side) for index, frame in volume.read()}
            frames = [drawn[index] for index in volume.frames]
    else:
        with request.options_within(memory) as options:
            frame = read_at_once(request.image, replace(options, frame=None if is_volumetric else options.frame or 0))
            assert frame
            if is_volumetric:
                require_memory(most_bytes(request) + 2 * sum(each.nbytes for each in frame.images), options.memory)
                frames, space = _of_volume(frame, request, options)
            else:
                frames = [_of_frame(frame, request, options, _side(request, 1))]
    preview = Preview(frames=[[each.picture for each in frame] for frame in frames], space=space)
    parts = [zlib.compress(preview.model_dump_json().encode()), *(each.values for frame in frames for each in frame)]
    return multipart.join(parts, b"application/zlib")


def _sequences(request: Request[PredictOptions]) -> int:
    return len(request.bundle.manifest.input.sequences) or 1


def _side(request: Request[PredictOptions], frames: int) -> int:
    return min(_LONGEST_SIDE, math.isqrt(_VOLUME_PIXELS // (frames * _sequences(request))))


def _of_frame(frame: Frame, request: Request[PredictOptions], options: ReadOptions, side: int) -> list[_Packed]:
    options.check_wanted()  # Sequences are all decoded by now, so no reader checks between their frames.
    return [_pack(image, scale, side) for image, scale in _shown(frame, request, options)]


def _of_volume(
    frame: Frame, request: Request[PredictOptions], options: ReadOptions
) -> tuple[list[list[_Packed]], Space]:
    shape, affine, hints = frame.image.values.shape[1:], frame.image.affine, frame.image.display
    count, places = shape[hints.slice_axis], uneven_places(frame.slices)
    space = Space(
        shape=shape,
        extent=extent_of(shape, affine).tolist(),
        views=[each._asdict() for each in views_of(affine, hints.slice_axis)],
        frame_numbers=[frame_number(at, count, hints, places) for at in range(count)],
    )
    as_stored = [
        (replace(image, display=replace(image.display, orientation=1)), scale)
        for image, scale in _shown(frame, request, options)
    ]
    frames = []
    for at in range(count):
        options.check_wanted()
        index = Grid(shape, affine, hints.slice_axis, at).frame
        frames.append([_pack(image.at(index), scale, _side(request, count)) for image, scale in as_stored])
    return frames, space


def _shown(frame: Frame, request: Request[PredictOptions], options: ReadOptions) -> Iterator[tuple[Image, GreyScale]]:
    """Each sequence, with the grey scale that the figures show it in."""
    steps, first = request.bundle.manifest.input, frame.image
    if not steps.sequences:
        images = [replace(first, values=steps.shown(first.values))]
    elif frame.has_sequences:
        images = list(frame.images)
    else:
        images = [replace(first, values=channel[None]) for channel in first.values]
    for image in images:
        window = shown_window(image, steps, options)
        if len(image.values) > 1 or image.alpha is not None:  # Colour and transparency leave no one real value.
            hints = DisplayHints(orientation=image.display.orientation, pixel_aspect=image.display.pixel_aspect)
            yield Image(to_levels(image, window, steps.background), display=hints), GreyScale(0, 255)
        else:
            yield image, grey_scale(image, window)


def _pack(image: Image, scale: GreyScale, side: int) -> _Packed:
    values, hints = image.values, image.display
    if image.padding is not None:  # It stays black in any window that shows the rest of the scan.
        values = np.where(image.padding, _darkest(values, scale, hints.is_inverted), values)
    aspect = values.shape[2] / (values.shape[1] * hints.pixel_aspect)
    values = _compact(upright(_shrunk(values, side), hints)[0])
    picture = Picture(
        shape=values.shape,
        type=values.dtype.name,
        aspect=1 / aspect if TURNS[hints.orientation][0] else aspect,
        low=scale.low,
        high=scale.high,
        curve=scale.curve and eight_bit(scale(np.linspace(scale.low, scale.high, _CURVE_POINTS))).tolist(),
        is_inverted=hints.is_inverted,
        is_measured=image.is_measured,
    )
    return _Packed(picture, zlib.compress(values.tobytes(), 1))


def _darkest(values: Values, scale: GreyScale, is_inverted: bool) -> np.float32:
    return np.float32(
        max(np.nanmax(values), math.ceil(scale.high)) if is_inverted else min(np.nanmin(values), math.floor(scale.low))
    )


def _shrunk(values: Values, side: int) -> Values:
    """[C, H, W] with no side over this. Skipping pixels first bounds the copy in floats that the filter needs."""
    if (longest := max(values.shape[1:])) <= side:
        return values
    size, step = fitted((values.shape[2], values.shape[1]), side, side), math.ceil(longest / (2 * side))
    planes = (PIL.Image.fromarray(each[::step, ::step].astype(np.float32)) for each in values)
    small = np.stack([np.asarray(each.resize(size, PIL.Image.Resampling.BILINEAR)) for each in planes])
    return np.rint(small) if values.dtype.kind in "ui" else small


def _compact(values: Values) -> Values:
    """In the smallest of the page's four types that holds them."""
    for kind in ("<u1", "<i2", "<u2"):
        with np.errstate(invalid="ignore"):
            if np.array_equal(narrow := values.astype(kind), values):
                return narrow
    return values.astype("<f4")
