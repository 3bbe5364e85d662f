"""One frame's stored values, from any transfer syntax."""

import struct

from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels.decoders.base import get_decoder

from whyserve.errors import MalformedInputError, NotAnImageError
from whyserve.imaging.dicom.parsing import frame_count
from whyserve.imaging.levels import Values
from whyserve.imaging.picture import corrupt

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
    if not syntax.is_encapsulated:
        return decoder.as_array(dataset, index=frame)[0]
    plugins = [name for name in _PLUGINS if name in decoder.available_plugins]
    if syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit):
        plugins = _jpeg_plugins(plugins, dataset.BitsStored)
    if syntax != uid.RLELossless:
        _check_codestream(dataset, frame)
    for plugin in plugins:
        try:
            return decoder.as_array(dataset, index=frame, decoding_plugin=plugin)[0]
        except Exception:  # Each codec has cases that it does not handle.
            continue
    raise corrupt("DICOM")


def _jpeg_plugins(available: list[str], bits: int) -> list[str]:
    if bits <= 8:  # The same decoder, and so the same pixels, with and without the extra.
        return ["pillow"]
    if "pylibjpeg" not in available:
        raise NotAnImageError(
            "This DICOM image is 12-bit JPEG, whose decoder is under the GPL and so not installed by default. "
            "Install whyserve with its extra 'jpeg12' (the package pylibjpeg-libjpeg), or transcode the file."
        )
    return ["pylibjpeg"]


def _check_codestream(dataset: Dataset, frame: int) -> None:
    """A codec allocates what the codestream asks for, whatever size passed the limit in the DICOM header."""
    offsets = None
    if "ExtendedOffsetTable" in dataset:
        offsets = (dataset.ExtendedOffsetTable, dataset.ExtendedOffsetTableLengths)
    encoded = get_frame(dataset.PixelData, frame, number_of_frames=frame_count(dataset), extended_offsets=offsets)
    size = _jpeg_size(encoded) if encoded.startswith(b"\xff\xd8") else _jpeg_2000_size(encoded)
    if size != (dataset.Columns, dataset.Rows, dataset.SamplesPerPixel) or dataset.SamplesPerPixel > 3:
        raise MalformedInputError("The compressed frame is not of the size in the DICOM header. Send an intact file.")


def _jpeg_size(encoded: bytes) -> tuple[int, int, int]:
    """Width, height and components."""
    at = 2
    while encoded[at + 1] not in _FRAME_MARKERS:
        at += 1 if encoded[at + 1] == 0xFF else 2 + int.from_bytes(encoded[at + 2 : at + 4])
    height, width, components = struct.unpack_from(">HHB", encoded, at + 5)
    return width, height, components


def _jpeg_2000_size(encoded: bytes) -> tuple[int, int, int]:
    """From the SIZ segment. A JP2 wrapper states a size too, but the codec does not go by that."""
    right, bottom, left, top, components = struct.unpack_from(">8x4I16xH", encoded, encoded.index(b"\xff\x4f\xff\x51"))
    return right - left, bottom - top, components
