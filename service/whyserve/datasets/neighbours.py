"""For a model that takes adjacent slices: finding each DICOM file's neighbours among a data set's files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from whyserve.core.errors import WhyserveError
from whyserve.images.readers import kind_of
from whyserve.images.readers.base import ReadOptions
from whyserve.images.volumes.volume import Frame, Volume


def with_neighbours(paths: Sequence[Path], options: ReadOptions) -> Iterator[tuple[int, Frame | None]]:
    """Each file's index, series by series, with its frame. None is for a file that has to be read by itself."""
    series: dict[str | None, list[int]] = defaultdict(list)
    for at, path in enumerate(paths):
        series[series_of(path, options) if options.neighbours > 1 else None].append(at)
    for uid, rows in series.items():
        left = dict.fromkeys(rows)
        if uid:
            with suppress(OSError, WhyserveError):  # Read by itself, each file that is left is refused with its name.
                volume = Volume([paths[at].read_bytes() for at in rows], options)
                for index, frame in volume.read(_with_no_gap(volume)):
                    del left[at := rows[volume.frames[index].member.place]]
                    yield at, frame
        yield from left.items()


def _with_no_gap(volume: Volume) -> list[int]:
    """The frames whose neighbours are all there, by their instance numbers. A data set may hold only some slices."""
    kept, reach = [], volume.options.neighbours // 2
    for stack in volume.stacks:
        layouts = (volume.frames[index].layout for index in stack)
        numbers = [(each.instance_number if each else None) or 0 for each in layouts]
        # Interleaved echoes take turns at the numbers.
        is_gap = [abs(one - other) > len(volume.stacks) for one, other in pairwise(numbers)]
        kept += [index for at, index in enumerate(stack) if not any(is_gap[max(0, at - reach) : at + reach])]
    return kept


def series_of(path: Path, options: ReadOptions) -> str | None:
    from whyserve.images.readers.dicom import DicomReader

    with suppress(OSError, WhyserveError):
        layout = DicomReader(data, options).layout() if kind_of(data := path.read_bytes()) == "dicom" else None
        return layout.series if layout and len(layout.positions) == 1 else None
    return None
