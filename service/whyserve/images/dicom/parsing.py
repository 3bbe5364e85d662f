"""A DICOM file to a data set, with the limits checked before the pixels are touched."""

import io
import zlib
from typing import Any, BinaryIO, cast

import pydicom
from pydicom import Dataset, uid
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import FileMetaDataset
from pydicom.filereader import read_dataset, read_preamble
from pydicom.hooks import hooks, raw_element_value
from pydicom.pixels.utils import get_expected_length

from whyserve.core.errors import MalformedInputError, NotAnImageError, TooLargeError, require_memory
from whyserve.images.dicom.remote_file import RemoteFile
from whyserve.images.readers.base import ReadOptions

_PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_FIRST_PIXEL_TAG, _UNDEFINED_LENGTH = 0x7FE00008, 0xFFFFFFFF
_LARGEST_DEFLATED_HEADER = 32 * 2**20
_SYNTAXES = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}

pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE
pydicom.config.settings.writing_validation_mode = pydicom.config.IGNORE
pydicom.config.convert_wrong_length_to_UN = True


def _with_decimal_points(raw: RawDataElement, data: dict[str, Any], **arguments: Any) -> None:
    """Some devices write numbers in their locale. Beside a point, a comma parts two values."""
    if data["VR"] == "DS" and raw.value and b"," in raw.value:
        raw = raw._replace(value=raw.value.replace(b",", b"\\" if b"." in raw.value else b"."))
    raw_element_value(raw, data, **arguments)


hooks.register_callback("raw_element_value", _with_decimal_points)


def frame_count(dataset: Dataset) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def read_header(file: BinaryIO | RemoteFile) -> Dataset:
    """Everything before the pixels."""
    stream, meta = _open(file)
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        return _deflated_header(stream.read())
    stream.seek(0)
    return pydicom.dcmread(stream, force=True, stop_before_pixels=True)


def read_image(file: RemoteFile, options: ReadOptions) -> Dataset:
    """The whole data set, with its pixels still encoded."""
    stream, meta = _open(file)
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        dataset = _inflated(stream.read(), options)
        dataset.file_meta = meta
    else:
        stream.seek(0)
        dataset = pydicom.dcmread(stream, force=True, defer_size=2**20)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, little_endian = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = _SYNTAXES[bool(implicit), bool(little_endian)]
    if "Rows" in dataset:
        options.check_size(dataset.Columns, dataset.Rows)
        options.check_memory(dataset.Columns * dataset.Rows, _peak_bytes(dataset))
    if not any(keyword in dataset for keyword in _PIXEL_KEYWORDS):
        raise _no_pixels(dataset)
    if isinstance(stream, RemoteFile):
        _leave_frames_in_file(dataset, stream, options)
    return dataset


def _leave_frames_in_file(dataset: Dataset, file: RemoteFile, options: ReadOptions) -> None:
    """Make a large value of several frames a stream, from which the decoder reads one frame at a time.

    pydicom checks the length of a value that it holds, and not that of a stream. So one of an odd length is read whole.
    """
    raw = dataset.get_item(next(each for each in _PIXEL_KEYWORDS if each in dataset), keep_deferred=True)
    if not isinstance(raw, RawDataElement) or raw.value is not None or frame_count(dataset) == 1:
        return
    rest = file.from_here(raw.value_tell)
    if raw.length == _UNDEFINED_LENGTH or (
        raw.length <= rest.size and 0 <= raw.length - get_expected_length(dataset) < 2
    ):
        dataset[raw.tag] = DataElement(raw.tag, raw.VR or "OW", rest)
    else:
        require_memory(min(raw.length, rest.size), options.memory)


def _peak_bytes(header: Dataset) -> int:
    """The most memory that decoding takes, for each pixel of a frame. JPEG 2000 decodes any sample to four bytes."""
    if str(header.get("PhotometricInterpretation")).startswith("MONO") and header.get("SamplesPerPixel") == 1:
        return 20 if (header.get("BitsAllocated") or 0) <= 16 else 56
    return 56 if (header.get("BitsAllocated") or 0) <= 16 else 80


def _open(file: BinaryIO | RemoteFile) -> tuple[BinaryIO, FileMetaDataset]:
    """The file as pydicom takes it, placed at the end of its meta group, and that group."""
    stream = cast(BinaryIO, file)
    if (start := stream.read(132)).startswith(b"DICM") and start[128:] != b"DICM":
        stream = io.BytesIO(b"".join([bytes(128), start, stream.read()]))
    stream.seek(0)
    read_preamble(stream, force=True)
    meta = read_dataset(stream, False, True, stop_when=lambda tag, vr, length: tag.group != 2)
    return stream, FileMetaDataset(meta)


def _inflate(deflated: bytes, limit: int) -> io.BytesIO:
    """pydicom would inflate all of a file first, and a small one can hold gigabytes."""
    return io.BytesIO(zlib.decompressobj(-zlib.MAX_WBITS).decompress(deflated, limit))


def _deflated_header(deflated: bytes) -> Dataset:
    stream = _inflate(deflated, _LARGEST_DEFLATED_HEADER)
    # A run of zeros reads as empty elements of tag 0, millions of them.
    header = read_dataset(stream, False, True, stop_when=lambda tag, vr, length: not 0 < tag < _FIRST_PIXEL_TAG)
    if stream.tell() >= _LARGEST_DEFLATED_HEADER:
        raise TooLargeError(
            f"The DICOM header inflates to over the limit of {_LARGEST_DEFLATED_HEADER:,} bytes. "
            "Remove its large private elements."
        )
    return header


def _inflated(deflated: bytes, options: ReadOptions) -> Dataset:
    header = _deflated_header(deflated)
    if "Rows" not in header:
        return header
    options.check_size(header.Columns, header.Rows, frame_count(header))
    bits = min(header.get("SamplesPerPixel", 1) * header.BitsAllocated, 64)
    options.check_memory(header.Rows * header.Columns, _peak_bytes(header) + frame_count(header) * bits / 2)
    expected = header.Rows * header.Columns * frame_count(header) * bits // 8
    stream = _inflate(deflated, _LARGEST_DEFLATED_HEADER + expected)
    return read_dataset(stream, False, True, stop_when=lambda tag, vr, length: not 0 < tag <= 0x7FE00010)


def _no_pixels(dataset: Dataset) -> Exception:
    kind = uid.UID(str(dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID") or ""))
    # Only a name from the standard's own list is repeated, never the file's text.
    name = kind.name.removesuffix(" Storage") if kind.keyword else None
    if not len(dataset) or ("Image" in (name or "") and "SamplesPerPixel" not in dataset):
        return MalformedInputError("The DICOM data is truncated or corrupt. Send the whole file.")
    what = f"of the kind {name}" if name else "of an unknown kind"
    return NotAnImageError(f"This DICOM object is {what}, and has no pixels. Send an image, with its pixel data.")
