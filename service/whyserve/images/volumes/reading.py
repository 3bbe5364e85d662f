"""Reading a scan as a model takes it: one frame, a volume's frames in turn, a whole volume, or several sequences."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import PIL.Image

from whyserve.core.errors import MalformedInputError, UnfitOptionError, UnsuitableImageError
from whyserve.images.readers import is_series, open_file
from whyserve.images.readers.base import ReadOptions, no_such_frame
from whyserve.images.volumes.sequences import Sequences, SequenceVolume, is_array, read_sequences
from whyserve.images.volumes.volume import Frame, Volume, needs_its_stack


def files_at(path: Path) -> bytes | Path:
    return path if path.is_dir() else path.read_bytes()


def read_scan(source: Any, options: ReadOptions) -> Frame | Volume:
    """What the model is given at once, or else a volume whose frames it is given in turn.

    The source is a file's bytes, a folder, a list of files, a Pillow image or an array; or those by sequence.
    """
    return _read(source, options) or Volume(source, options)


def read_at_once(source: Any, options: ReadOptions) -> Frame | None:
    """`read_scan`, with None in place of a volume. That spares the listing of a series."""
    return scan if isinstance(scan := _read(source, options), Frame) else None


def _read(source: Any, options: ReadOptions) -> Frame | Volume | None:
    if isinstance(source, dict) and (not options.sequences or options.prepared_range):
        raise MalformedInputError("The request has nothing named 'image', and the model has no sequences to name.")
    if options.dimensions == 3 and isinstance(options.frame, int):
        raise UnfitOptionError("Bad option 'frame': the model takes a whole volume at once. Leave it out.")
    found = read_sequences(source, options) if options.sequences and not options.prepared_range else None
    if options.dimensions == 3:
        return _whole(found.frame() if found else _one_volume(source, options))
    if found is None:
        return _one_frame(source, options)
    if found.first is None or (found.is_one_slice and options.frame != "all"):
        return _only_slice(found, options)
    volume = SequenceVolume(found, options)
    return volume.frame(options.frame) if isinstance(options.frame, int) else volume


def _one_frame(source: Any, options: ReadOptions) -> Frame | None:
    """The frame that was chosen, or the only one. None if the source is a volume, and is to be read as a whole."""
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
    needs_others = options.neighbours > 1 or needs_its_stack(image, options)
    if needs_others and number in (volume := Volume(source, options)).frames:  # A thumbnail is in no stack.
        return replace(volume.frame(number), count=reader.count, warnings=())
    return Frame([image], source, number, reader.count, locate=lambda: Volume(source, options).grid(number))


def _only_slice(found: Sequences, options: ReadOptions) -> Frame:
    if isinstance(options.frame, int) and options.frame:
        raise no_such_frame(1)
    return found.frame(0)


def _one_volume(source: Any, options: ReadOptions) -> Frame:
    if is_array(source):
        return Frame(list(open_file(source, options).images([0])))
    if options.prepared_range:
        raise UnfitOptionError("Bad option 'preprocess': none takes the model's input as an array, or as a .npy file.")
    if isinstance(source, PIL.Image.Image):
        raise _one_slice()
    if (count := len((volume := Volume(source, options)).stacks)) > 1:
        raise UnsuitableImageError(
            f"The scan covers its places {count} times, as echoes, sequences or a time series do, and the model takes "
            "one volume. Send one of them alone. A model of several sequences is imported with their names."
        )
    file = source if isinstance(source, bytes) and not is_series(source) else b""
    return Frame([volume.whole()], file, warnings=volume.warnings, slices=volume.slices())


def _whole(frame: Frame) -> Frame:
    """A volume for a 3-D model, once it is known to be one."""
    if min(frame.image.values.shape[1:]) == 1:
        raise _one_slice()
    return frame


def _one_slice() -> UnsuitableImageError:
    return UnsuitableImageError("The model takes a volume, and this is a single slice. Send its whole series.")
