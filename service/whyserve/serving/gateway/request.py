"""A request on its way through the gateway: its image, its options, and the version of the model that answers it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from whyserve.core.errors import NeedsMemoryError
from whyserve.core.options import ExplainOptions, PredictOptions
from whyserve.core.plan import Plan
from whyserve.core.types import Values
from whyserve.images.readers import is_series
from whyserve.images.readers.base import ReadOptions
from whyserve.images.sample import Sample
from whyserve.images.volumes.members import Scan
from whyserve.images.volumes.reading import read_at_once, read_scan
from whyserve.images.volumes.volume import Frame, Volume
from whyserve.model.bundle.reading import Bundle
from whyserve.render.original import Original
from whyserve.serving.gateway.memory import Reservation
from whyserve.serving.transport import wire
from whyserve.serving.transport.body import Body

Options = TypeVar("Options", PredictOptions, ExplainOptions)
Content = TypeVar("Content")
UploadedImage = Scan | Values

MOST_COPIED = 2**26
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
        return _size_of(self.image)

    @property
    def base_memory(self) -> int:
        """For the copies that a decoder makes of a small file. A large one is read in parts, which are charged for."""
        return min(2 * self.size, MOST_COPIED)

    @contextmanager
    def options_within(self, memory: int, is_volume: bool = False) -> Iterator[ReadOptions]:
        """The options with which the block may decode the image in this much memory."""
        is_in_parts = (is_volume or is_series(self.image)) and self.read_options.dimensions == 2
        parts = _PARTS_AT_ONCE if is_in_parts else 1
        try:
            yield replace(self.read_options, memory=memory // parts)
        except NeedsMemoryError as error:
            raise NeedsMemoryError(parts * error.needed) from None

    @contextmanager
    def volume(self, memory: int) -> Iterator[Volume]:
        """The volume, of a request for which `decode` gives None."""
        with self.options_within(memory, True) as options:
            volume = read_scan(self.image, options)
            assert isinstance(volume, Volume)
            yield volume

    def decode(self, memory: int) -> Decoded | None:
        """What the model is given, or None if that is each frame of a volume in turn."""
        with self.options_within(memory) as options:
            scan = read_at_once(self.image, options)
            return self.prepare(scan, options) if scan else None

    def prepare(self, frame: Frame, options: ReadOptions) -> Decoded:
        steps = self.bundle.manifest.input
        return Decoded(steps(frame, options), Original.of(frame, steps, options) if self.is_drawn_on else None)

    def job(self, sample: Sample, work: PredictOptions | Plan, sends_maps: bool = False) -> bytes:
        return wire.pack(self.sender, self.bundle, self.is_pinned, sample, work, sends_maps)

    def uncounted_job(self, sample: Sample) -> bytes:
        """A prediction that the gateway wants for itself, and that the metrics leave out."""
        return wire.pack(self.sender, self.bundle, True, sample, PredictOptions(), is_counted=False)


def _size_of(image: object) -> int:
    if isinstance(image, list | dict):
        return sum(map(_size_of, image.values() if isinstance(image, dict) else image))
    return image.nbytes if isinstance(image, np.ndarray) else len(image) if isinstance(image, bytes) else 0
