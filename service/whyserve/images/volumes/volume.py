"""Reading a scan: one frame of it, or a volume whose frames are decoded as they are needed."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from whyserve.core.errors import UnfitOptionError, require_memory
from whyserve.core.results import ResultWarning
from whyserve.images.display import needs_statistics, statistics_of
from whyserve.images.geometry import LPS_TO_RAS
from whyserve.images.image import Grid, Image, ValueStatistics
from whyserve.images.readers import is_series, open_file
from whyserve.images.readers.base import ReadOptions, no_such_frame
from whyserve.images.volumes.listing import list_frames, naming
from whyserve.images.volumes.members import Files, Member
from whyserve.images.volumes.order import mixed_sizes

# A stack that needs one grey scale is held in memory while that is found, up to this size. A larger one is read twice.
_HELD_BYTES = 2**27


@dataclass(frozen=True)
class Frame:
    """One decoded frame, and where it came from."""

    images: Sequence[Image]  # its own, between as many neighbours as were asked for
    file: bytes = b""  # the one that holds it
    number: int = 0  # in that file
    count: int = 1  # of the frames in its file or series
    warnings: Sequence[ResultWarning] = ()  # of its volume
    locate: Callable[[], Grid] | None = None  # finds its place in its volume

    @property
    def image(self) -> Image:
        return self.images[len(self.images) // 2]

    @property
    def grid(self) -> Grid:
        return self.locate() if self.locate else Grid((1, *self.image.values.shape[1:]), self.image.affine, 0, 0)


def files_at(path: Path) -> bytes | Path:
    return path if path.is_dir() else path.read_bytes()


def read_frame(source: Any, options: ReadOptions) -> Frame | None:
    """The frame that was chosen, or the only one. None if the source is a volume, and is to be read as a whole.

    The source is a file's bytes, a folder, a list of files, a Pillow image or an array.
    """
    if options.frame == "all" and not (is_series(source) or isinstance(source, bytes)):
        raise UnfitOptionError("Bad option 'frame': all takes a file or a folder, not an array or a PIL image.")
    if options.frame == "all" or is_series(source):
        return Volume(source, options).frame(options.frame) if isinstance(options.frame, int) else None
    reader, number = open_file(source, options), 0 if isinstance(source, PIL.Image.Image) else options.frame or 0
    if options.frame is None and reader.count > 1:
        return None
    if number >= reader.count:
        raise no_such_frame(reader.count)
    (image,) = reader.images([number])
    if reader.count == 1:
        grid = reader.grid(0)
        return Frame([image], source if isinstance(source, bytes) else b"", locate=grid and (lambda: grid))
    needs_others = options.neighbours > 1 or _needs_its_stack(image, options)
    if needs_others and number in (volume := Volume(source, options)).frames:  # A thumbnail is in no stack.
        return replace(volume.frame(number), count=reader.count, warnings=())
    return Frame([image], source, number, reader.count, locate=lambda: Volume(source, options).grid(number))


def _needs_its_stack(image: Image, options: ReadOptions) -> bool:
    return options.is_displayed and needs_statistics(image.display, options.window)


class Volume:
    """A file of several frames, or a series. A frame's index is the value of the option 'frame' that picks it."""

    def __init__(self, files: Files, options: ReadOptions) -> None:
        self.options, self.is_series = options, is_series(files)
        stacks, self.warnings = list_frames(files, options)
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
        """One stack as a 3-D image, on its stored grid."""
        grid, values = self.grid(self.stacks[stack][0]), None
        for index, image in self._decoded(self.stacks[stack]):
            if values is None:
                require_memory(4 * len(image.values) * math.prod(grid.shape), self.options.memory)
                values = np.empty((len(image.values), *grid.shape), np.float32)
            values[:, *self.grid(index).frame] = image.values
        assert values is not None
        return Image(values, grid.affine, image.is_measured, replace(image.display, orientation=1))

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
                        if at not in self._statistics and _needs_its_stack(image, self.options):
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
                        self._shape = self._shape or image.values.shape[1:]
                        if image.values.shape[1:] != self._shape and not isinstance(self.options.frame, int):
                            raise mixed_sizes()
                        self.options.check_volume(0, len(self.frames) * image.values[0].size)
                        yield found[number], image
