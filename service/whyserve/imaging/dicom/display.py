"""Stored values to the levels that a viewer shows, in the order of PS3.4, N.2."""

import math
from typing import Any

import numpy as np
from PIL import Image
from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.pixels.processing import apply_color_lut

from whyserve.errors import NotAnImageError
from whyserve.imaging.dicom.frames import stored_values
from whyserve.imaging.dicom.parsing import frame_count
from whyserve.imaging.levels import Values, between, eight_bit, grey_for_window, min_to_max, windowed
from whyserve.imaging.picture import Picture, Reading, corrupt
from whyserve.schema.arrays import Floats
from whyserve.schema.options import Window

_GREY = ("MONOCHROME1", "MONOCHROME2")
_COLOUR = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")  # The decoder gives all of these as RGB.
_PALETTE = "PALETTE COLOR"


def render(dataset: Dataset, reading: Reading) -> Picture:
    frame, model = reading.frame or 0, dataset.PhotometricInterpretation
    if model not in (*_GREY, *_COLOUR, _PALETTE):
        raise NotAnImageError("This DICOM image's colour model is not read. Send grey, palette, RGB or full-range YBR.")
    values = stored_values(dataset, frame)
    if values.shape != (dataset.Rows, dataset.Columns, 3)[: 3 if model in _COLOUR else 2]:
        raise corrupt("DICOM")
    if model in _GREY:
        levels = _grey(values, dataset, frame, reading.window)
    else:
        values, top = _palette(values, dataset) if model == _PALETTE else (values, 2**dataset.BitsStored - 1)
        window = reading.window
        levels = between(values, 0, top) if window is None else windowed(grey_for_window(values), window)
    return Picture(Image.fromarray(eight_bit(levels)), warnings=reading.frame_warnings(frame_count(dataset) > 1))


def _palette(indices: Values, dataset: Dataset) -> tuple[Values, int]:
    """[H, W, 3], and the value that is full brightness."""
    if not dataset.file_meta.TransferSyntaxUID.is_little_endian:  # pydicom reads the tables as little-endian.
        for colour in ("Red", "Green", "Blue"):
            if (keyword := f"{colour}PaletteColorLookupTableData") in dataset:
                dataset[keyword].value = np.frombuffer(dataset[keyword].value, ">u2").astype("<u2").tobytes()
    whole_table = apply_color_lut(np.arange(2 ** min(dataset.BitsAllocated, 16))[None], dataset)[0, :, :3]
    # Some devices put 8-bit entries in a table that they declare as 16-bit.
    return whole_table[indices], 0xFFFF if whole_table.max() > 0xFF else 0xFF


def _grey(stored: Values, dataset: Dataset, frame: int, window: Window | None) -> Floats:
    modality = _for_frame(dataset, frame, "PixelValueTransformationSequence")
    voi = _for_frame(dataset, frame, "FrameVOILUTSequence")
    values = _modality_values(stored, modality, dataset)
    center, width = _number(voi, "WindowCenter"), _number(voi, "WindowWidth")
    if window is not None:
        levels = windowed(values, window)
    elif tables := voi.get("VOILUTSequence"):
        levels = between(_look_up(values, tables[0], dataset), 0, 2 ** tables[0].LUTDescriptor[2] - 1)
    elif center is not None and width is not None and width > 0:
        levels = windowed(values, (center, width), voi.get("VOILUTFunction") or "LINEAR")
    elif dataset.BitsAllocated > 8 and dataset.get("BitsStored", 32) > 8:
        levels = min_to_max(values)
    else:
        count = 2**dataset.BitsStored
        possible = _modality_values(np.arange(count) - dataset.PixelRepresentation * (count // 2), modality, dataset)
        levels = between(values, float(possible.min()), float(possible.max()))
    # A MONOCHROME1 image may also say INVERSE: the two name one inversion.
    if dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE":
        return 1 - levels
    return levels


def _for_frame(dataset: Dataset, frame: int, macro: str) -> Dataset:
    """Where a frame's attributes stand: in its own functional groups, in the shared ones, or at the top."""
    own = (dataset.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    for groups in (*own, *(dataset.get("SharedFunctionalGroupsSequence") or [])):
        if items := groups.get(macro):
            return items[0]
    return dataset


def _number(attributes: Dataset, keyword: str) -> float | None:
    """The first of an attribute's values, or None where it is absent or blank."""
    value: Any = attributes.get(keyword)
    value = value[0] if isinstance(value, MultiValue) else value
    if value is None or value == "":
        return None
    if not math.isfinite(number := float(value)):
        raise corrupt("DICOM")
    return number


def _modality_values(stored: Values, attributes: Dataset, dataset: Dataset) -> Values:
    if tables := attributes.get("ModalityLUTSequence"):
        return _look_up(stored, tables[0], dataset)
    slope, intercept = _number(attributes, "RescaleSlope") or 1.0, _number(attributes, "RescaleIntercept") or 0.0
    return stored if (slope, intercept) == (1, 0) else stored * slope + intercept


def _look_up(values: Values, table: Dataset, dataset: Dataset) -> Values:
    """A modality or VOI LUT. pydicom's own keep the index in the entries' type, where it overflows."""
    count, first, _ = table.LUTDescriptor
    count, entries = count % 2**16 or 2**16, table.LUTData
    if isinstance(entries, bytes):
        order = "<" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">"
        entries = np.frombuffer(entries, f"{order}u2" if len(entries) >= 2 * count else np.uint8)
    if first >= 2**15 and (dataset.get("PixelRepresentation") or values.min() < 0):  # signed, but written as unsigned
        first -= 2**16
    places = np.rint(values.astype(np.float32) - first).clip(0, count - 1).astype(np.uint16)
    return np.atleast_1d(entries).astype(np.uint16)[places]
