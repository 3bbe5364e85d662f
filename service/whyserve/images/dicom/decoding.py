"""A frame's stored values to an `Image`: its real values, its place in the patient, and how it asks to be shown."""

from dataclasses import replace

import numpy as np
from pydicom import Dataset, uid
from pydicom.pixels.processing import apply_color_lut

from whyserve.core.errors import NotAnImageError
from whyserve.core.types import Values
from whyserve.images.dicom import attributes
from whyserve.images.dicom.attributes import for_frame
from whyserve.images.dicom.frames import stored_values
from whyserve.images.dicom.mosaic import mosaic_of
from whyserve.images.display import channels_first
from whyserve.images.image import DisplayHints, Image, LookupTable
from whyserve.images.readers.base import corrupt

_GREY = ("MONOCHROME1", "MONOCHROME2")
_COLOUR = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")  # The decoder gives all of these as RGB.
_PALETTE = "PALETTE COLOR"
_X_RAY_CLASSES = (
    uid.XRayAngiographicImageStorage,
    uid.XRayRadiofluoroscopicImageStorage,
    "1.2.840.10008.5.1.4.1.1.12.3",  # bi-plane XA, retired
)


def decode(dataset: Dataset, number: int) -> Image:
    """`number` counts the tiles of a mosaic as frames."""
    syntax, model = dataset.file_meta.TransferSyntaxUID, dataset.get("PhotometricInterpretation")
    if syntax in uid.MPEGTransferSyntaxes:
        raise NotAnImageError(
            "This DICOM object is a video (MPEG or HEVC), which is not read. Export its frames as DICOM or as pictures."
        )
    if dataset.PhotometricInterpretation not in (*_GREY, *_COLOUR, _PALETTE):
        raise NotAnImageError("This DICOM image's colour model is not read. Send grey, palette, RGB or full-range YBR.")
    mosaic = mosaic_of(dataset)
    stored = stored_values(dataset, frame := 0 if mosaic else number)
    if stored.shape != (dataset.Rows, dataset.Columns, 3)[: 3 if model in _COLOUR else 2]:
        raise corrupt("DICOM")
    stored = (mosaic.tile(stored, number) if mosaic else stored).astype(stored.dtype.newbyteorder("="), copy=False)
    affine = mosaic.affine(dataset, number) if mosaic else attributes.affine(dataset, frame)
    hints = DisplayHints(may_be_picture=False, pixel_aspect=attributes.pixel_aspect(dataset, frame))
    if model not in _GREY:
        colours, top = _palette(stored, dataset) if model == _PALETTE else (stored, 2**dataset.BitsStored - 1)
        return Image(channels_first(colours), affine, display=replace(hints, value_range=(0, top)))
    values = _real_values(stored, modality := _modality_attributes(dataset, frame), dataset)
    # An 8-bit capture that lies nowhere in the patient is a screenshot.
    is_capture = "Secondary Capture" in uid.UID(str(dataset.get("SOPClassUID") or "")).name
    is_picture = values.dtype == np.uint8 and is_capture and attributes.position(dataset, frame) is None
    hints = _grey_hints(hints, values, modality, for_frame(dataset, frame, "FrameVOILUTSequence"), dataset)
    return Image(values[None], affine, not is_picture, hints, padding=_padding(stored, dataset))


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


def _grey_hints(hints: DisplayHints, values: Values, modality: Dataset, voi: Dataset, dataset: Dataset) -> DisplayHints:
    # A MONOCHROME1 image may also say INVERSE: the two name one inversion.
    is_inverted = dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
    hints = replace(hints, is_inverted=is_inverted)
    center, width = attributes.number(voi, "WindowCenter"), attributes.number(voi, "WindowWidth")
    if table := _table(voi, "VOILUTSequence", dataset, values):
        return replace(hints, table=table)
    if center is not None and width is not None and width > 0:
        return replace(hints, window=(center, width), window_function=str(voi.get("VOILUTFunction") or "LINEAR"))
    if dataset.BitsAllocated > 8 and dataset.get("BitsStored", 32) > 8:
        return hints
    count = 2**dataset.BitsStored
    possible = _real_values(np.arange(count) - dataset.PixelRepresentation * (count // 2), modality, dataset)
    return replace(hints, value_range=(float(possible.min()), float(possible.max())))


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


def _real_values(stored: Values, modality: Dataset, dataset: Dataset) -> Values:
    """A frame's values after its modality transform, in the narrowest type that holds them."""
    if table := _table(modality, "ModalityLUTSequence", dataset, stored):
        return table(stored)
    slope, intercept = (
        attributes.number(modality, "RescaleSlope") or 1.0,
        attributes.number(modality, "RescaleIntercept") or 0.0,
    )
    if (slope, intercept) == (1, 0):
        return stored
    values = np.multiply(stored, slope, dtype=np.float32 if stored.itemsize <= 2 else np.float64)
    values += intercept
    is_whole = stored.dtype.kind != "f" and slope.is_integer() and intercept.is_integer()
    return values.astype(np.int16) if is_whole and max(-values.min(), values.max()) < 2**15 else values


def _table(group: Dataset, keyword: str, dataset: Dataset, values: Values) -> LookupTable | None:
    """The first modality or VOI LUT that has entries. `values` are those that it will be applied to."""
    for item in group.get(keyword) or []:
        if not item.get("LUTDescriptor") or (entries := item.get("LUTData")) in (None, b"", []):
            continue
        count, first = item.LUTDescriptor[0] % 2**16 or 2**16, item.LUTDescriptor[1]
        if isinstance(entries, bytes):
            order = "<" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">"
            entries = np.frombuffer(entries, f"{order}u2" if len(entries) >= 2 * count else np.uint8)
        if first >= 2**15 and (dataset.get("PixelRepresentation") or values.min() < 0):  # signed, written as unsigned
            first -= 2**16
        return LookupTable(first, np.atleast_1d(entries).astype(np.uint16)[:count])
    return None
