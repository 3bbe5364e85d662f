"""A request on its way through the gateway: its image, its options, and the version of the model that answers it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from whyserve.core.errors import NeedsMemoryError, UnfitOptionError
from whyserve.core.options import ExplainOptions, PredictOptions
from whyserve.explain.planning import is_whole_volume
from whyserve.images.levels import Values
from whyserve.images.picture import ReadOptions
from whyserve.images.prepare import Sample, prepare
from whyserve.images.volumes.choice import Chosen, choose_frame
from whyserve.images.volumes.members import Files, is_series
from whyserve.images.volumes.volume import Volume, open_volume
from whyserve.model.bundle.reading import Bundle
from whyserve.model.volumes import Assessment
from whyserve.serving.gateway.memory import Reservation
from whyserve.serving.transport import wire
from whyserve.serving.transport.body import Body

Options = TypeVar("Options", PredictOptions, ExplainOptions)
Content = TypeVar("Content")
UploadedImage = Files | Values

COPIES = 3  # of an upload, made while it is parsed and in a DICOM helper
_PARTS_AT_ONCE = 3  # of a volume: two frames, and a zip's member or the frames' results


class Upload(NamedTuple, Generic[Content]):
    """A request, as its protocol hands it over."""

    request_id: str
    reservation: Reservation
    body: Body
    # The body, and the memory that is set aside for this, to the images and the options.
    parse: Callable[[bytes, int], tuple[Content, Mapping[str, Any]]]


@dataclass(frozen=True)
class Request(Generic[Options]):
    sender: wire.Sender
    image: UploadedImage
    options: Options
    bundle: Bundle
    is_pinned: bool  # No other version may answer: this one was asked for, or the answer has several parts.
    reading: ReadOptions
    assessment: Assessment | None = None

    @property
    def size(self) -> int:
        """Of the files that it holds, in bytes."""
        key = self.assessment.key.file if self.assessment else self.image
        return _size_of(self.image) + (0 if key is self.image else _size_of(key))

    def is_whole_volume(self, frames: int = 1) -> bool:
        """`frames` is the number in its file, where that is known."""
        return is_whole_volume(self.options, None if isinstance(self.image, np.ndarray) else self.image, frames)

    @contextmanager
    def chosen(self, memory: int) -> Iterator[Chosen]:
        """The one frame, which the block may decode in this much memory."""
        if self.assessment:
            yield replace(key := self.assessment.key, reading=replace(key.reading, memory=memory))
        elif isinstance(self.image, np.ndarray):
            yield Chosen(self.image, replace(self.reading, memory=memory))
        else:
            with self._sharing(memory, _PARTS_AT_ONCE if is_series(self.image) else 1) as reading:
                yield choose_frame(self.image, reading)

    @contextmanager
    def volume(self, memory: int) -> Iterator[Volume]:
        if isinstance(self.image, np.ndarray):
            raise UnfitOptionError("Bad option 'frame': all takes files, not a tensor of pixels.")
        with self._sharing(memory, _PARTS_AT_ONCE) as reading:
            yield open_volume(self.image, reading)

    def scan(self, memory: int) -> Sample:
        with self.chosen(memory) as chosen:
            return prepare(chosen.picture(), self.bundle.manifest.input)

    def job(self, scan: Sample, options: PredictOptions | ExplainOptions) -> bytes:
        return wire.pack(self.sender, self.bundle, self.is_pinned, scan, options)

    @contextmanager
    def _sharing(self, memory: int, parts: int) -> Iterator[ReadOptions]:
        try:
            yield replace(self.reading, memory=memory // parts)
        except NeedsMemoryError as error:
            raise NeedsMemoryError(parts * error.needed) from None


def _size_of(image: UploadedImage) -> int:
    if isinstance(image, list):
        return sum(map(len, image))
    return image.nbytes if isinstance(image, np.ndarray) else len(image) if isinstance(image, bytes) else 0
