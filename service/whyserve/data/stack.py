"""Gathering a data set's pictures as model input."""

from typing import Literal

import numpy as np

from whyserve.imaging.decode import Picture
from whyserve.imaging.prepare import InputSpec, model_pixels
from whyserve.schema.arrays import Pixels


class ImageStack:
    """Prepares pictures as serving will. With `channels` None, the stack is grey unless one has colour."""

    def __init__(self, size: int, channels: Literal[1, 3] | None, background: float) -> None:
        self._channels = channels
        self._grey = InputSpec(size=size, channels=1, background=background)
        self._colour = InputSpec(size=size, channels=3, background=background)
        self._images: list[Pixels] = []

    def add(self, picture: Picture) -> None:
        grey = self._channels == 1 or picture.image.mode.startswith("L")
        pixels = model_pixels(picture, self._grey if grey else self._colour)
        self._images.append(pixels[:1].copy() if (pixels == pixels[0]).all() else pixels)

    def finish(self) -> Pixels:
        """[N, C, H, W]"""
        channels = self._channels or max(map(len, self._images))
        shape = (self._grey if channels == 1 else self._colour).shape
        return np.stack([np.broadcast_to(pixels, shape) for pixels in self._images])
