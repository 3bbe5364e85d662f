"""Stored values to the levels that a viewer shows, in the order of PS3.4, N.2."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image
from pydicom import Dataset, uid
from pydicom.pixels.processing import apply_color_lut

from whyserve.core.errors import NotAnImageError
from whyserve.core.options import Window
from whyserve.core.types import Floats
from whyserve.images.dicom.attributes import for_frame, number, pixel_aspect
from whyserve.images.dicom.frames import stored_values
from whyserve.images.dicom.parsing import frame_count
from whyserve.images.levels import Values, between, eight_bit, extremes, grey_for_window, windowed
from whyserve.images.picture import Picture, Reading, corrupt

_GREY = ("MONOCHROME1", "MONOCHROME2")
_COLOUR = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")  # The decoder gives all of these as RGB.
_PALETTE = "PALETTE COLOR"
_X_RAY_CLASSES = (
    uid.XRayAngiographicImageStorage,
    uid.XRayRadiofluoroscopicImageStorage,
    "1.2.840.10008.5.1.4.1.1.12.3",  # bi-plane XA, retired
)


def render(dataset: Dataset, frame: int, reading: Reading) -> Picture:
    model = dataset.PhotometricInterpretation
    if model not in (*_GREY, *_COLOUR, _PALETTE):
        raise NotAnImageError("This DICOM image's colour model is not read. Send grey, palette, RGB or full-range YBR.")
    values = stored_values(dataset, frame)
    if values.shape != (dataset.Rows, dataset.Columns, 3)[: 3 if model in _COLOUR else 2]:
        raise corrupt("DICOM")
    if model in _GREY:
        image = _grey_image(values, dataset, frame, reading.window)
    else:
        values, top = _palette(values, dataset) if model == _PALETTE else (values, 2**dataset.BitsStored - 1)
        window = reading.window
        levels = between(values, 0, top) if window is None else windowed(grey_for_window(values), window)
        image = Image.fromarray(eight_bit(levels))
    picture = Picture(image, pixel_aspect=pixel_aspect(dataset, frame))
    return replace(picture, frames=frame_count(dataset))


def _palette(indices: Values, dataset: Dataset) -> tuple[Values, int]:
    """[H, W, 3], and the value that is full brightness."""
    if not dataset.file_meta.TransferSyntaxUID.is_little_endian:  # pydicom reads the tables as little-endian.
        dataset = dataset.group_dataset(0x0028)
        for colour in ("Red", "Green", "Blue"):
            if (keyword := f"{colour}PaletteColorLookupTableData") in dataset:
                dataset.add_new(keyword, "OW", np.frombuffer(dataset[keyword].value, ">u2").astype("<u2").tobytes())
    whole_table = apply_color_lut(np.arange(2 ** min(dataset.BitsAllocated, 16))[None], dataset)[0, :, :3]
    # Some devices put 8-bit entries in a table that they declare as 16-bit.
    return whole_table[indices], 0xFFFF if whole_table.max() > 0xFF else 0xFF


def _grey_image(stored: Values, dataset: Dataset, frame: int, window: Window | None) -> Image.Image:
    """A level depends only on the pixel's value and on which values occur. So each of those is worked out once."""
    if stored.itemsize > 2:
        return Image.fromarray(eight_bit(_grey(stored, dataset, frame, window)))
    codes = stored.astype(stored.dtype.newbyteorder("="), copy=False).view(f"u{stored.itemsize}")
    table = np.zeros(256**stored.itemsize, np.uint8)
    if stored.itemsize == 1:
        table[:] = np.array((image := Image.fromarray(codes)).histogram()) > 0
    else:
        table[codes] = 1
    present = np.flatnonzero(table).astype(codes.dtype)
    table[present] = eight_bit(_grey(present.view(stored.dtype.newbyteorder("=")), dataset, frame, window))
    return image.point(table.tolist()) if stored.itemsize == 1 else Image.fromarray(table[codes])


def _grey(stored: Values, dataset: Dataset, frame: int, window: Window | None) -> Floats:
    modality = _modality_attributes(dataset, frame)
    voi, padding = for_frame(dataset, frame, "FrameVOILUTSequence"), _padding(stored, dataset)
    values = _modality_values(stored, modality, dataset)
    center, width = number(voi, "WindowCenter"), number(voi, "WindowWidth")

    def stretched() -> Floats:
        return between(values, *extremes(values if padding is None else values[~padding]))

    if window is not None:
        levels = stretched() if window == "auto" else windowed(values, window)
    elif table := _table(voi, "VOILUTSequence", dataset):
        # Devices declare 16 bits for entries of 12, and 8 for entries of 16.
        levels = between(_look_up(values, table, dataset), 0, 2 ** max(8, int(table.entries.max()).bit_length()) - 1)
    elif center is not None and width is not None and width > 0:
        levels = windowed(values, (center, width), voi.get("VOILUTFunction") or "LINEAR")
    elif dataset.BitsAllocated > 8 and dataset.get("BitsStored", 32) > 8:
        levels = stretched()
    else:
        count = 2**dataset.BitsStored
        possible = _modality_values(np.arange(count) - dataset.PixelRepresentation * (count // 2), modality, dataset)
        levels = between(values, float(possible.min()), float(possible.max()))
    # A MONOCHROME1 image may also say INVERSE: the two name one inversion.
    if dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE":
        levels = 1 - levels
    if padding is not None:
        levels[padding] = 0
    return levels


def _modality_attributes(dataset: Dataset, frame: int) -> Dataset:
    """In XA and RF, a modality LUT may lead back to X-ray intensity, and is not for display (PS3.3, C.8.7.1.1.2)."""
    if dataset.get("SOPClassUID") in _X_RAY_CLASSES and dataset.get("PixelIntensityRelationship") in ("LOG", "DISP"):
        return Dataset()
    return for_frame(dataset, frame, "PixelValueTransformationSequence")


def _padding(stored: Values, dataset: Dataset) -> Values | None:
    """The pixels outside the image proper (PS3.3, C.7.5.1.1.2)."""
    prefix = {4: "Float", 8: "DoubleFloat"}[stored.itemsize] if stored.dtype.kind == "f" else ""
    stated = [dataset.get(f"{prefix}PixelPadding{part}") for part in ("Value", "RangeLimit")]
    if stated[0] is None:
        return None
    # The values may be written with the other sign than the pixels have, or with no VR to tell it.
    ends = [int.from_bytes(end, "little") if isinstance(end, bytes) else end for end in stated if end is not None]
    if not prefix:
        ends = np.array(ends, np.int64).astype(stored.dtype).tolist()
    padding = np.isnan(stored) if np.isnan(ends).any() else (stored >= min(ends)) & (stored <= max(ends))
    # A value that lies amid the tissue's own, as 0 does in signed CT, would punch holes in it.
    return None if (stored < min(ends)).any() and (stored > max(ends)).any() else padding


def _modality_values(stored: Values, attributes: Dataset, dataset: Dataset) -> Values:
    if table := _table(attributes, "ModalityLUTSequence", dataset):
        return _look_up(stored, table, dataset)
    slope, intercept = number(attributes, "RescaleSlope") or 1.0, number(attributes, "RescaleIntercept") or 0.0
    return stored if (slope, intercept) == (1, 0) else stored * slope + intercept


class _Table(NamedTuple):
    first: int  # the value that the first entry is for
    entries: Values


def _table(attributes: Dataset, keyword: str, dataset: Dataset) -> _Table | None:
    """The first modality or VOI LUT that has values."""
    for item in attributes.get(keyword) or []:
        if not item.get("LUTDescriptor") or (entries := item.get("LUTData")) in (None, b"", []):
            continue
        count = item.LUTDescriptor[0] % 2**16 or 2**16
        if isinstance(entries, bytes):
            order = "<" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">"
            entries = np.frombuffer(entries, f"{order}u2" if len(entries) >= 2 * count else np.uint8)
        return _Table(item.LUTDescriptor[1], np.atleast_1d(entries).astype(np.uint16)[:count])
    return None


def _look_up(values: Values, table: _Table, dataset: Dataset) -> Values:
    """pydicom's own keep the index in the entries' type, where it overflows."""
    first = table.first
    if first >= 2**15 and (dataset.get("PixelRepresentation") or values.min() < 0):  # signed, but written as unsigned
        first -= 2**16
    return table.entries[np.rint(values.astype(np.float32) - first).clip(0, len(table.entries) - 1).astype(np.uint16)]
