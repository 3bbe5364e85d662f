"""Gathering a data set's images as model inputs."""

import tempfile
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from whyserve.core.errors import ConfigurationError
from whyserve.core.types import Indices, Mask, Rows, Values
from whyserve.datasets.disk_array import DiskArray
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
        self._source_steps: list[Values] = []

    def add(self, frame: Frame, masks: Sequence[Mask] = ()) -> None:
        """The masks lie on the grid that the frame's file stores."""
        sample = self._preprocessing(frame, self.read_options)
        mask = on_model_grid(masks, sample.geometry) if masks else None
        self._source_steps.append(np.linalg.norm(np.array(sample.geometry.model_to_original)[:, :-1], axis=0)[::-1])
        self._warnings.update(warning.code for warning in sample.warnings)
        values = eight_bit(sample.values) if self._dtype == np.uint8 else sample.values
        self._keep(values[:1].copy() if (values == values[0]).all() else values, mask)

    def _keep(self, values: Values, mask: Mask | None) -> None:
        self._masks.append(mask)
        self._images.append(values)

    def notes(self) -> list[str]:
        """What was ambiguous about the images, as a request would have been told."""
        return [
            f"Warning: {code} applies to {count} of the images. docs/api.md says what it means."
            for code, count in self._warnings.items()
        ]

    def source_size(self) -> tuple[int, ...]:
        """How many of its file's pixels a typical input spans, along each axis."""
        return tuple(np.rint(np.median(self._source_steps, 0) * self._preprocessing.size).astype(int).tolist())

    def masks(self) -> Rows | None:
        """[N, *space], blank where an image has none."""
        if not any(mask is not None and mask.any() for mask in self._masks):
            return None
        blank = np.zeros(self._preprocessing.size, bool)
        return np.stack([blank if mask is None else mask for mask in self._masks])

    def finish(self) -> Rows:
        """[N, C, *space]"""
        channels = max(map(len, self._images)) if self._may_be_grey else self._preprocessing.channels
        return np.stack([np.broadcast_to(each, (channels, *self._preprocessing.size)) for each in self._images])


class SpooledStack(ImageStack):
    """Keeps images and masks in temporary files with no name, so that memory does not grow with their number."""

    def __init__(self, preprocessing: Preprocessing, may_be_grey: bool = False) -> None:
        super().__init__(preprocessing, may_be_grey)
        self._planes, self._outlines = _Spool(preprocessing.size, self._dtype), _Spool(preprocessing.size, bool)
        self._blank = self._outlines.add(np.zeros(preprocessing.size, bool))
        self._image_places: list[list[int]] = []
        self._mask_places: list[int] = []

    def _keep(self, values: Values, mask: Mask | None) -> None:
        self._image_places.append([self._planes.add(plane) for plane in values])
        self._mask_places.append(self._blank if mask is None or not mask.any() else self._outlines.add(mask))

    def masks(self) -> Rows | None:
        return self._outlines.at(np.array(self._mask_places)) if set(self._mask_places) - {self._blank} else None

    def finish(self) -> Rows:
        channels = max(map(len, self._image_places)) if self._may_be_grey else self._preprocessing.channels
        return self._planes.at(np.array([np.broadcast_to(each, channels) for each in self._image_places]))


class _Spool:
    def __init__(self, block: tuple[int, ...], dtype: DTypeLike) -> None:
        self._block, self._dtype, self._count = block, dtype, 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  It lasts as long as the arrays that read it.

    def add(self, values: Values) -> int:
        """Returns the block's number."""
        try:
            self._file.write(values.astype(self._dtype, copy=False).tobytes())
        except OSError as error:
            raise ConfigurationError(
                f"The images cannot be kept in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to another folder."
            ) from None
        self._count += 1
        return self._count - 1

    def at(self, places: Indices) -> DiskArray:
        return DiskArray(self._file, self._block, self._dtype, places)
