"""Whether a data set holds volumes, and of what shape, from a look at a few of its scans."""

from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from whyserve.core.errors import DataError, WhyserveError
from whyserve.core.storage.text import read_text
from whyserve.datasets.folder_names import is_image_folder, part_named
from whyserve.datasets.masks import is_mask_name
from whyserve.datasets.neighbours import series_of
from whyserve.datasets.npz import image_shape
from whyserve.datasets.reading import DatasetLocation, label_table
from whyserve.datasets.scans import files_below, holds_slices, subfolders
from whyserve.images.geometry import TURNS
from whyserve.images.readers import kind_of, open_file
from whyserve.images.readers.base import ReadOptions
from whyserve.images.volumes.volume import Volume

_LOOKED_AT = 9
_MOST_COLOURS = 4


class VolumeShape(NamedTuple):
    sides: tuple[int, ...]  # frames, rows and columns, as a viewer shows them
    spacing: tuple[float, ...] = (1, 1, 1)
    volumes: int = 1  # in each file, as in a 4-D NIfTI
    may_be_slices: bool = False  # It is a folder, whose files could as well be images of their own.


def volume_shape(source: DatasetLocation, sequences: int, is_stated: bool) -> VolumeShape | None:
    """A typical scan's, or None for a data set of 2-D images. With `is_stated`, the user says that it has volumes."""
    if not source.path.exists():
        return None
    if (table := label_table(source)) is None and source.path.is_file():
        return _of_array(image_shape(source.path), sequences, is_stated)
    root = source.path if source.path.is_dir() else source.path.parent
    paths = [path for path in files_below(root) if path.parent != root or _is_image(path)]
    paths = [path for path in paths if not is_mask_name(path)]
    sample = islice(filter(_is_image, paths[:: max(1, len(paths) // _LOOKED_AT)]), _LOOKED_AT)
    text = None if table is None else read_text(table, DataError)
    shapes = [_of_file(path, paths, root, text, sequences, is_stated) for path in sample]
    found = sorted(filter(None, shapes), key=lambda each: np.prod(each.sides))
    return found[len(found) // 2] if 2 * len(found) > len(shapes) else None


def _of_array(shape: tuple[int, ...], sequences: int, is_stated: bool) -> VolumeShape | None:
    if len(shape) == 4:
        is_first = shape[0] == sequences if sequences in (shape[0], shape[3]) else shape[0] <= shape[3]
        channels = shape[0 if is_first else 3]
        return VolumeShape(shape[1:] if is_first else shape[:3], volumes=1 if channels == 3 else channels)
    if len(shape) != 3:
        return None
    has_channels = shape[2] <= _MOST_COLOURS or shape[0] in (1, 3) or sequences in (shape[0], shape[2])
    return VolumeShape(shape) if is_stated or not has_channels else None


def _is_image(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return kind_of(file.read(2**16)) is not None
    return False


def _of_file(
    path: Path, paths: list[Path], root: Path, table: str | None, sequences: int, is_stated: bool
) -> VolumeShape | None:
    options = ReadOptions(is_displayed=False, frame="all")
    with suppress(OSError, WhyserveError, ValueError):
        if (kind := kind_of(data := path.read_bytes())) == "arrays":
            return _of_array(np.load(path, mmap_mode="r").shape, sequences, is_stated)
        if open_file(data, ReadOptions()).count > 1:
            return _of_volume(Volume(data, options))
        beside = [each for each in paths if each.parent == path.parent]
        if (kind == "dicom" or is_stated) and holds_slices(beside) and _is_one_scan(path.parent, root, table):
            found = _of_volume(Volume([each.read_bytes() for each in beside], options))
            return found and found._replace(may_be_slices=True)
    return None


def _is_one_scan(folder: Path, root: Path, table: str | None) -> bool:
    """Whether a folder of slices has one label: it lies inside a class's folder, or a table names it and not them."""
    if table is not None:
        return folder.name in table and not any(
            f"{folder.name}/{each.stem}" in table or each.name in table for each in folder.iterdir()
        )
    if sum(not (part_named(each) or is_image_folder(each)) for each in folder.relative_to(root).parts) < 2:
        return False
    # A series whose slices are divided among the classes has a label for each slice.
    twins = [each / folder.name for each in subfolders(folder.parents[1]) if (each / folder.name).is_dir()]
    found = [series_of(path, ReadOptions()) for twin in twins for path in islice(files_below(twin), 1)]
    return len(set(found)) == len(found) or None in found


def _of_volume(volume: Volume) -> VolumeShape | None:
    first = volume.stacks[0]
    ((_, frame),) = volume.read(first[:1])
    if len(first) < 2:
        return None
    image, grid = frame.image, frame.grid
    steps = np.ones(3) if grid.affine is None else np.linalg.norm(grid.affine[:3, 2::-1], axis=0)
    in_plane = [axis for axis in range(3) if axis != grid.axis]
    order = [grid.axis, *(in_plane[::-1] if TURNS[image.display.orientation][0] else in_plane)]
    return VolumeShape(tuple(grid.shape[at] for at in order), tuple(steps[order].tolist()), len(volume.stacks))
