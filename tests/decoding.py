"""One frame of a source, read as a request reads it."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from whyserve.images.display import as_pillow, eight_bit, to_levels
from whyserve.images.preprocessing import Preprocessing
from whyserve.images.readers.base import ReadOptions
from whyserve.images.volumes.reading import read_at_once
from whyserve.render.formats.spec import Explained
from whyserve.render.original import Original

GREY = np.random.default_rng(0).integers(0, 256, (20, 30), dtype=np.uint8)
COLOUR = np.random.default_rng(1).integers(0, 256, (20, 30, 3), dtype=np.uint8)


class Shown(NamedTuple):
    image: Image.Image  # on the stored grid
    orientation: int
    frames: int


def frame_of(source, options):
    source = Path(source).read_bytes() if isinstance(source, str | os.PathLike) else source
    return read_at_once(
        bytes(source) if isinstance(source, bytearray) else source, replace(options, frame=options.frame or 0)
    )


def shown(frame, window=None):
    image = as_pillow(to_levels(replace(frame.image, alpha=None), window)).copy()
    if frame.image.alpha is not None:
        image.putalpha(Image.fromarray(frame.image.alpha))
    return Shown(image, frame.image.display.orientation, frame.count)


def decode(source, max_pixels=10**8, **options):
    """As a viewer shows it."""
    return shown(frame_of(source, ReadOptions(max_pixels=max_pixels, **options)), options.get("window"))


def sample_of(source, preprocessing, **options):
    options = replace(preprocessing.read_options, **options)
    return preprocessing(frame_of(source, options), options)


def levels_of(source, preprocessing, **options):
    return eight_bit(sample_of(source, preprocessing, **options).values)


def explained(result, source, frame=None):
    steps, options = Preprocessing.for_pictures(8, 1), ReadOptions(frame)
    return Explained(result, Original.of(frame_of(source, options), steps, options), steps)
