"""A volume, whose frames are decoded as they are needed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from whyserve.core.errors import require_memory
from whyserve.core.results import ResultWarning
from whyserve.core.types import Values
from whyserve.images.display import needs_statistics, statistics_of
from whyserve.images.geometry import LPS_TO_RAS
from whyserve.images.image import Grid, Image, ValueStatistics
from whyserve.images.readers import is_series, open_file
from whyserve.images.readers.base import ReadOptions, no_such_frame
from whyserve.images.volumes.listing import StoredFrame, list_frames, naming
from whyserve.images.volumes.members import Files, Member
from whyserve.images.volumes.order import mixed_sizes
from whyserve.images.volumes.spacing import UNEVEN_SPACING, evened, uneven_places

# A stack that needs one grey scale is held in memory while that is found, up to this size. A larger one is read twice.
_HELD_BYTES = 2**27


@dataclass(frozen=True)
class Frame:
    """What a model is given at once, decoded, and where it came from. For a 3-D model, that is a whole volume."""

    images: Sequence[Image]  # its own, between as many neighbours as were asked for; or one for each sequence
    file: bytes = b""  # the one that holds it
    number: int = 0  # in that file
    count: int = 1  # of the frames in its file or series
    warnings: Sequence[ResultWarning] = ()  # of its volume
    locate: Callable[[], Grid] | None = None  # finds its place in its volume
    has_sequences: bool = False
    slices: Sequence[StoredFrame] = ()  # of a whole DICOM volume, in the order of its z axis

    @property
    def image(self) -> Image:
        """The one whose grid they all lie on."""
        return self.images[0 if self.has_sequences else len(self.images) // 2]

    @property
    def grid(self) -> Grid:
        if self.locate:
            return self.locate()
        shape, affine = self.image.values.shape[1:], self.image.affine
        return Grid(shape, affine, 0, None) if len(shape) == 3 else Grid((1, *shape), affine, 0, 0)


def needs_its_stack(image: Image, options: ReadOptions) -> bool:
    return options.is_displayed and needs_statistics(image.display, options.window)


class Volume:
    """A file of several frames, or a series. A frame's index is the value of the option 'frame' that picks it."""

    def __init__(self, files: Files, options: ReadOptions) -> None:
        self.options, self.is_series = options, is_series(files)
        stacks, self.warnings = list_frames(files, options)
        if options.dimensions == 3 and any(uneven_places(stack) is not None for stack in stacks):
            self.warnings = [*self.warnings, UNEVEN_SPACING]
        stored = [each for stack in stacks for each in stack]
        is_one_file = len({each.member for each in stored}) == 1
        indices = iter([each.number for each in stored] if is_one_file else range(len(stored)))
        self.stacks = [[next(indices) for _ in stack] for stack in stacks]  # Only those of one stack are neighbours.
        self.frames = dict(zip((index for stack in self.stacks for index in stack), stored, strict=True))
        self.stack_of = {index: at for at, stack in enumerate(self.stacks) for index in stack}
        self._statistics: dict[int, ValueStatistics] = {}
        self._shape: tuple[int, ...] = ()  # of the first frame that was decoded

    def frame(self, index: int) -> Frame:
        if index not in self.frames:
            raise no_such_frame(len(self.frames))
        ((_, frame),) = self.read([index])
        return replace(frame, file=self.frames[index].member.read())

    def read(self, indices: Sequence[int] | None = None) -> Generator[tuple[int, Frame], None, None]:
        """These frames, or all, in the order that is quickest to decode. They come without their `file`."""
        waiting = {index: self._around(index) for index in (self.frames if indices is None else indices)}
        uses, held = Counter(each for around in waiting.values() for each in around), {}
        for index, image in self._on_one_scale(list(uses)):
            held[index] = image
            for ready in [each for each in {*self._around(index)} & waiting.keys() if held.keys() >= {*waiting[each]}]:
                images, number = [held[each] for each in waiting[ready]], self.frames[ready].number
                uses.subtract(around := waiting.pop(ready))
                held = {each: held[each] for each in held if uses[each] or each not in around}
                yield ready, Frame(images, b"", number, len(self.frames), self.warnings, partial(self.grid, ready))

    def whole(self, stack: int = 0) -> Image:
        """One stack as a 3-D image, on its stored grid. It is shown as its middle frame asks to be.

        For a 3-D model, uneven slices are resampled. A 2-D model's sequences keep the slices that they have.
        """
        indices, decoded = self.stacks[stack], {}
        for index, image in self._decoded(indices):
            require_memory(2 * len(indices) * image.nbytes, self.options.memory)
            decoded[index] = image
        grid, middle = self.grid(indices[0]), decoded[indices[len(indices) // 2]]
        images = [decoded[index] for index in (indices[::-1] if grid.position else indices)]

        def joined(planes: list[Values | None], absent: int) -> Values | None:
            some = next((each for each in planes if each is not None), None)
            blank = None if some is None else np.full_like(some, absent)
            return None if blank is None else np.stack([blank if each is None else each for each in planes], grid.axis)

        image = Image(
            np.stack(np.broadcast_arrays(*(each.values for each in images)), grid.axis + 1),
            grid.affine,
            middle.is_measured,
            replace(middle.display, slice_axis=grid.axis, is_reversed=bool(grid.position)),
            joined([each.alpha for each in images], 255),
            joined([each.padding for each in images], 0),
        )
        places = uneven_places(self.slices(stack)) if self.options.dimensions == 3 else None
        if places is None:
            return image
        require_memory(3 * image.nbytes, self.options.memory)
        return evened(image, places)

    def slices(self, stack: int = 0) -> list[StoredFrame]:
        """A stack's frames, if they are DICOM."""
        return [each for index in self.stacks[stack] if (each := self.frames[index]).layout]

    def grid(self, index: int) -> Grid:
        """DICOM slices count as evenly spaced, from the first one's position to the last one's."""
        stack, stored = self.stacks[self.stack_of[index]], self.frames[index]
        if stored.layout is None:
            reader = open_file(stored.member.read(), self.options)
            if grid := reader.grid(stored.number):
                return grid
            (image,) = reader.images([stored.number])
            return Grid((len(stack), *image.values.shape[1:]), None, 0, stack.index(index))
        ends = (self.frames[stack[0]], self.frames[stack[-1]])
        first, last = (each.layout.positions[each.number] if each.layout else None for each in ends)
        affine = None if stored.layout.affine is None else np.array(stored.layout.affine)
        if affine is not None and first and last and first != last:
            affine[:3, 2:] = LPS_TO_RAS[:3, :3] @ np.transpose([np.subtract(last, first) / (len(stack) - 1), first])
        return Grid((len(stack), *stored.layout.size[::-1]), affine, 0, stack.index(index))

    def _around(self, index: int) -> list[int]:
        """The frame between its neighbours. Beyond a stack's ends, the outermost frame repeats."""
        reach, stack = self.options.neighbours // 2, self.stacks[self.stack_of[index]]
        if not reach or len(stack) == 1:
            return [index]
        place = stack.index(index)
        return [stack[min(max(at, 0), len(stack) - 1)] for at in range(place - reach, place + reach + 1)]

    def _on_one_scale(self, indices: list[int]) -> Iterator[tuple[int, Image]]:
        """Where a frame's grey scale follows from values, it is given the statistics of its whole stack."""
        for at, stack in enumerate(self.stacks):
            left, held = {index for index in indices if self.stack_of[index] == at}, dict[int, Image]()
            while left:
                with closing(self._decoded([each for each in stack if each in left and each not in held])) as decoded:
                    for index, image in chain(((each, held.pop(each)) for each in list(held)), decoded):
                        if at not in self._statistics and needs_its_stack(image, self.options):
                            held = {index: image}
                            break
                        left.remove(index)
                        yield index, replace(image, display=replace(image.display, stack=self._statistics.get(at)))
                if left:
                    self._statistics[at] = self._survey(stack, left, held)

    def _survey(self, stack: list[int], wanted: set[int], held: dict[int, Image]) -> ValueStatistics:
        """`held` has one frame of the stack. It gains the others that are wanted, if they fit."""
        ((first, image),) = held.items()
        if fits := len(wanted) * image.nbytes <= _HELD_BYTES:
            require_memory(len(wanted) * image.nbytes, self.options.memory)

        def images() -> Iterator[Image]:
            yield image
            for index, other in self._decoded([each for each in stack if each != first]):
                if fits and index in wanted:
                    held[index] = other
                yield other

        return statistics_of(images())

    def _decoded(self, indices: Sequence[int]) -> Generator[tuple[int, Image], None, None]:
        by_member: dict[Member, dict[int, int]] = defaultdict(dict)
        for index in indices:
            by_member[self.frames[index].member][self.frames[index].number] = index
        for member, found in by_member.items():
            with naming(member, self.is_series):
                reader = open_file(member.read(), self.options)
                with closing(reader.images(numbers := reader.reading_order(list(found)))) as decoded:
                    for number, image in zip(numbers, decoded, strict=True):
                        self.options.check_wanted()
                        self._shape = self._shape or image.values.shape[1:]
                        if image.values.shape[1:] != self._shape and not isinstance(self.options.frame, int):
                            raise mixed_sizes()
                        self.options.check_volume(0, len(self.frames) * image.values[0].size)
                        yield found[number], image
