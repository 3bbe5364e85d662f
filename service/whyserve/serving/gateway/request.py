"""A request on its way through the gateway: its image, its options, and the version of the model that answers it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from whyserve.core.errors import NeedsMemoryError, UnfitOptionError
from whyserve.core.options import ExplainOptions, PredictOptions
from whyserve.core.plan import Plan
from whyserve.core.types import Values
from whyserve.images.readers import is_series
from whyserve.images.readers.base import ReadOptions
from whyserve.images.sample import Sample
from whyserve.images.volumes.members import Files
from whyserve.images.volumes.volume import Frame, Volume, read_frame
from whyserve.model.bundle.reading import Bundle
from whyserve.render.original import Original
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


class Decoded(NamedTuple):
    """What is kept of a frame, once it has been decoded."""

    sample: Sample
    original: Original | None  # if the answer shows the scan


@dataclass(frozen=True)
class Request(Generic[Options]):
    sender: wire.Sender
    image: UploadedImage
    options: Options
    bundle: Bundle
    is_pinned: bool  # No other version may answer: this one was asked for, or the answer has several parts.
    read_options: ReadOptions
    is_drawn_on: bool = False  # The answer shows the scan.

    @property
    def size(self) -> int:
        """The bytes that the request's files take."""
        image = self.image
        if isinstance(image, list):
            return sum(map(len, image))
        return image.nbytes if isinstance(image, np.ndarray) else len(image) if isinstance(image, bytes) else 0

    @contextmanager
    def options_within(self, memory: int, is_volume: bool = False) -> Iterator[ReadOptions]:
        """The options with which the block may decode the image in this much memory."""
        parts = _PARTS_AT_ONCE if is_volume or is_series(self.image) else 1
        try:
            yield replace(self.read_options, memory=memory // parts)
        except NeedsMemoryError as error:
            raise NeedsMemoryError(parts * error.needed) from None

    @contextmanager
    def volume(self, memory: int) -> Iterator[Volume]:
        if isinstance(self.image, np.ndarray):
            raise UnfitOptionError("Bad option 'frame': all takes files, not a tensor of pixels.")
        with self.options_within(memory, True) as options:
            yield Volume(self.image, options)

    def decode(self, memory: int) -> Decoded | None:
        """The one frame that the request is about, or None if it is about a whole volume."""
        with self.options_within(memory) as options:
            return self.prepare(frame, options) if (frame := read_frame(self.image, options)) else None

    def prepare(self, frame: Frame, options: ReadOptions) -> Decoded:
        steps = self.bundle.manifest.input
        return Decoded(steps(frame, options), Original.of(frame, steps, options) if self.is_drawn_on else None)

    def job(self, sample: Sample, work: PredictOptions | Plan, sends_maps: bool = False) -> bytes:
        return wire.pack(self.sender, self.bundle, self.is_pinned, sample, work, sends_maps)
