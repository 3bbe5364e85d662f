"""Gathering a data set's images as model inputs."""

import tempfile
from collections import Counter
from collections.abc import Sequence

import numpy as np

from whyserve.core.types import Mask, Values
from whyserve.datasets.masks import on_model_grid
from whyserve.images.display import eight_bit
from whyserve.images.preprocessing import Preprocessing
from whyserve.images.volumes.volume import Frame


class ImageStack:
    """Applies a model's preprocessing, as serving will. With `may_be_grey`, grey images keep one channel."""

    def __init__(self, preprocessing: Preprocessing, may_be_grey: bool = False) -> None:
        self._preprocessing, self._may_be_grey = preprocessing, may_be_grey
        self.read_options = preprocessing.read_options
        self._dtype = np.uint8 if preprocessing.gives_levels else np.float32
        self._images: list[Values] = []
        self._masks: list[Mask | None] = []
        self._warnings: Counter[str] = Counter()

    def add(self, frame: Frame, masks: Sequence[Mask] = ()) -> None:
        """The masks lie on the grid that the frame's file stores."""
        sample = self._preprocessing(frame, self.read_options)
        mask = on_model_grid(masks, sample.geometry) if masks else None
        self._warnings.update(warning.code for warning in sample.warnings)
        self._keep(eight_bit(sample.values) if self._dtype == np.uint8 else sample.values, mask)

    def _keep(self, values: Values, mask: Mask | None) -> None:
        self._masks.append(mask)
        self._images.append(values[:1].copy() if (values == values[0]).all() else values)

    def notes(self) -> list[str]:
        """What was ambiguous about the images, as a request would have been told."""
        return [
            f"Warning: {code} applies to {count} of the images. docs/images.md says what it means."
            for code, count in self._warnings.items()
        ]

    def masks(self) -> Mask | None:
        """[N, *space], blank where an image has none."""
        if not any(mask is not None and mask.any() for mask in self._masks):
            return None
        blank = np.zeros(self._preprocessing.size, bool)
        return np.stack([blank if mask is None else mask for mask in self._masks])

    def finish(self) -> Values:
        """[N, C, *space]"""
        channels = max(map(len, self._images)) if self._may_be_grey else self._preprocessing.channels
        return np.stack([np.broadcast_to(each, (channels, *self._preprocessing.size)) for each in self._images])


class SpooledStack(ImageStack):
    """Keeps the images, and no masks, in a temporary file with no name: only the rows in use come into memory."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__(preprocessing)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  It lasts until `finish` has mapped it.

    def _keep(self, values: Values, mask: Mask | None) -> None:
        self._file.write(values.tobytes())

    def finish(self) -> Values:
        with self._file as file:
            file.flush()
            return np.memmap(file, self._dtype, "r").reshape(-1, *self._preprocessing.shape)
