"""For a model that takes adjacent slices: finding each DICOM file's neighbours among a data set's files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from whyserve.core.errors import WhyserveError
from whyserve.images.readers import kind_of
from whyserve.images.readers.base import ReadOptions
from whyserve.images.volumes.volume import Frame, Volume


def with_neighbours(paths: Sequence[Path], options: ReadOptions) -> Iterator[tuple[int, Frame | None]]:
    """Each file's index, series by series, with its frame. None is for a file that has to be read by itself."""
    series: dict[str | None, list[int]] = defaultdict(list)
    for at, path in enumerate(paths):
        series[_series_of(path, options) if options.neighbours > 1 else None].append(at)
    for uid, rows in series.items():
        left = dict.fromkeys(rows)
        if uid:
            with suppress(OSError, WhyserveError):  # Read by itself, each file that is left is refused with its name.
                volume = Volume([paths[at].read_bytes() for at in rows], options)
                for index, frame in volume.read():
                    del left[at := rows[volume.frames[index].member.place]]
                    yield at, frame
        yield from left.items()


def _series_of(path: Path, options: ReadOptions) -> str | None:
    from whyserve.images.readers.dicom import DicomReader

    with suppress(OSError, WhyserveError):
        layout = DicomReader(data, options).layout() if kind_of(data := path.read_bytes()) == "dicom" else None
        return layout.series if layout and len(layout.positions) == 1 else None
    return None
