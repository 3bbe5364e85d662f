"""Gathering a data set's pictures as model input."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np

from whyserve.core.types import Pixels
from whyserve.datasets.masks import Mask, on_model_grid
from whyserve.images.input_spec import Crop, Filter, InputSpec
from whyserve.images.picture import Picture
from whyserve.images.prepare import prepare


class ImageStack:
    """Prepares pictures as serving will. With `channels` None, the stack is grey unless one has colour."""

    def __init__(
        self,
        size: int,
        channels: Literal[1, 3] | None,
        background: float,
        resize: Filter = "lanczos",
        crop: Crop | None = None,
    ) -> None:
        self._channels = channels
        self._grey = InputSpec(size=size, channels=1, background=background, resize=resize, crop=crop)
        self._colour = self._grey.model_copy(update={"channels": 3})
        self._images: list[Pixels] = []
        self._masks: list[Mask | None] = []
        self._warnings: Counter[str] = Counter()

    @classmethod
    def for_input(cls, spec: InputSpec) -> Self:
        return cls(**dict(spec))

    def add(self, picture: Picture, masks: Sequence[Mask] = ()) -> None:
        """The masks lie on the picture's own grid."""
        mask = on_model_grid(masks, picture, self._grey) if masks else None
        grey = self._channels == 1 or picture.image.mode.startswith("L")
        scan = prepare(picture, self._grey if grey else self._colour)
        self._warnings.update(warning.code for warning in scan.warnings)
        self._keep(scan.pixels, mask)

    def _keep(self, pixels: Pixels, mask: Mask | None) -> None:
        self._masks.append(mask)
        self._images.append(pixels[:1].copy() if (pixels == pixels[0]).all() else pixels)

    def notes(self) -> list[str]:
        """What was ambiguous about the pictures, as a request would have been told."""
        return [
            f"Warning: {code} applies to {count} of the images. docs/images.md says what it means."
            for code, count in self._warnings.items()
        ]

    def masks(self) -> Mask | None:
        """[N, H, W], blank where an image has none."""
        if not any(mask is not None and mask.any() for mask in self._masks):
            return None
        blank = np.zeros(self._grey.shape[1:], bool)
        return np.stack([blank if mask is None else mask for mask in self._masks])

    def finish(self) -> Pixels:
        """[N, C, H, W]"""
        channels = self._channels or max(map(len, self._images))
        shape = (self._grey if channels == 1 else self._colour).shape
        return np.stack([np.broadcast_to(pixels, shape) for pixels in self._images])


class SpooledStack(ImageStack):
    """Keeps the images, and no masks, in a temporary file with no name: only the rows in use come into memory."""

    def __init__(self, spec: InputSpec) -> None:
        super().__init__(**dict(spec))
        self._shape = spec.shape
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  It lasts until `finish` has mapped it.

    def _keep(self, pixels: Pixels, mask: Mask | None) -> None:
        self._file.write(np.broadcast_to(pixels, self._shape).tobytes())

    def finish(self) -> Pixels:
        with self._file as file:
            file.flush()
            return np.memmap(file, np.uint8, "r").reshape(-1, *self._shape)
