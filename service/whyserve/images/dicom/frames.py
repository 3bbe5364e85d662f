"""One frame's stored values, from any transfer syntax."""

import io
import struct
from typing import Any

import numpy as np
from PIL import JpegImagePlugin
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels.decoders.base import get_decoder

from whyserve.core.errors import MalformedInputError, NotAnImageError
from whyserve.core.types import Values
from whyserve.images.dicom.parsing import frame_count
from whyserve.images.readers.base import corrupt

# GDCM is last, because it is the one that aborts the process on bad data.
_PLUGINS = ("pydicom", "pyjpegls", "pylibjpeg", "pillow", "gdcm")
_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}  # JPEG's, and that of JPEG-LS


def stored_values(dataset: Dataset, frame: int) -> Values:
    """[H, W], or [H, W, 3] in RGB. No other frame is decoded."""
    syntax = uid.UID(str(dataset.file_meta.TransferSyntaxUID))
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        name = syntax.name if syntax.keyword else "a private transfer syntax"
        raise NotAnImageError(f"This DICOM image is encoded as {name}, which is not read. Transcode it.") from None
    stored, through = dataset.get("BitsStored"), _through_high_bit(dataset)
    options: dict[str, Any] = {"bits_stored": through} if through else {}
    if not syntax.is_encapsulated:
        return _aligned(decoder.as_array(_rewound(dataset), index=frame, **options)[0], stored, through)
    plugins = [name for name in _PLUGINS if name in decoder.available_plugins]
    is_dct = syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
    if is_dct and dataset.BitsStored > 8:
        plugins = _twelve_bit_plugins(plugins)
    if syntax != uid.RLELossless:
        encoded = _codestream(dataset, frame)
        if is_dct and dataset.BitsStored <= 8:
            if dataset.SamplesPerPixel == 3:
                return _colour_jpeg(encoded, dataset.PhotometricInterpretation)
            plugins = ["pillow"]  # The same decoder, and so the same pixels, with and without the extra.
    for plugin in plugins:
        try:
            values = decoder.as_array(_rewound(dataset), index=frame, decoding_plugin=plugin, **options)[0]
        except Exception:  # Each codec has cases that it does not handle.
            continue
        return _aligned(values, stored, through)
    raise corrupt("DICOM")


def _rewound(dataset: Dataset) -> Dataset:
    """Pixels that are a stream are read from its position, which a codec that has failed may have moved."""
    if isinstance(pixels := dataset.get("PixelData"), io.IOBase):
        pixels.seek(0)
    return dataset


def _through_high_bit(dataset: Dataset) -> int | None:
    """How many bits reach up to High Bit, where the stored ones do not start at the lowest. pydicom ignores it."""
    high, stored = dataset.get("HighBit"), dataset.get("BitsStored")
    return high + 1 if high and stored and stored <= high < dataset.BitsAllocated else None


def _aligned(values: Values, stored: int, through: int | None) -> Values:
    if through is None:
        return values
    shift, signed = through - stored, values.dtype.kind == "i"
    # A codec may have aligned them already, and some devices only misstate High Bit: they use the low bits alone.
    fits_low = -signed << stored - 1 <= int(values.min()) and int(values.max()) < 1 << stored - signed
    return values if fits_low and (values & (1 << shift) - 1).any() else values >> shift


def _twelve_bit_plugins(available: list[str]) -> list[str]:
    if "pylibjpeg" not in available:
        raise NotAnImageError(
            "This DICOM image is 12-bit JPEG, whose decoder is under the GPL and so not installed by default. "
            "Install whyserve with its extra 'jpeg12' (the package pylibjpeg-libjpeg), or transcode the file."
        )
    return ["pylibjpeg"]


def _colour_jpeg(encoded: bytes, labelled: str) -> Values:
    """Converted to RGB once. The encoder wrote the codestream's own signs, so they outrank the DICOM header's label."""
    image = JpegImagePlugin.JpegImageFile(io.BytesIO(encoded))
    names, samplings = bytes(each[0] for each in image.layer), {each[1:3] for each in image.layer}
    if len(samplings) > 1:  # Only chroma is subsampled.
        is_ycc = True
    elif "adobe_transform" in image.info:
        is_ycc = image.info["adobe_transform"] == 1
    else:
        is_ycc = names.upper() != b"RGB" and ("jfif" in image.info or labelled != "RGB")
    image.tile = [image.tile[0]._replace(args=("RGB", "YCbCr" if is_ycc else "RGB"))]
    return np.asarray(image)


def _codestream(dataset: Dataset, frame: int) -> bytes:
    """A codec allocates what the codestream asks for, whatever size passed the limit in the DICOM header."""
    offsets = None
    if "ExtendedOffsetTable" in dataset:
        offsets = (dataset.ExtendedOffsetTable, dataset.ExtendedOffsetTableLengths)
    pixels = _rewound(dataset).PixelData
    encoded = get_frame(pixels, frame, number_of_frames=frame_count(dataset), extended_offsets=offsets)
    size = _jpeg_size(encoded) if encoded.startswith(b"\xff\xd8") else _jpeg_2000_size(encoded)
    if size != (dataset.Columns, dataset.Rows, dataset.SamplesPerPixel) or dataset.SamplesPerPixel > 3:
        raise MalformedInputError("The compressed frame is not of the size in the DICOM header. Send an intact file.")
    return encoded


def _jpeg_size(encoded: bytes) -> tuple[int, int, int]:
    """Width, height and components."""
    at = 2
    while encoded[at + 1] not in _FRAME_MARKERS:
        at += 1 if encoded[at + 1] == 0xFF else 2 + int.from_bytes(encoded[at + 2 : at + 4])
    height, width, components = struct.unpack_from(">HHB", encoded, at + 5)
    return width, height, components


def _jpeg_2000_size(encoded: bytes) -> tuple[int, int, int]:
    """The size in the SIZ segment. A JP2 wrapper states a size too, but the codec does not go by that."""
    right, bottom, left, top, components = struct.unpack_from(">8x4I16xH", encoded, encoded.index(b"\xff\x4f\xff\x51"))
    return right - left, bottom - top, components
