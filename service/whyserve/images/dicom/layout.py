"""What a DICOM file's header says about its place in a volume."""

from pydicom import Dataset, uid

from whyserve.images.dicom import attributes
from whyserve.images.dicom.messages import FileLayout
from whyserve.images.dicom.mosaic import image_count, is_mosaic, mosaic_of
from whyserve.images.dicom.parsing import frame_count
from whyserve.images.geometry import LPS_TO_RAS
from whyserve.images.readers.base import ReadOptions, corrupt

# What tells apart the files that a series has at one place: echoes, time points, phases and diffusion weightings.
_ACQUISITION = (
    "EchoNumbers",
    "EchoTime",
    "TemporalPositionIdentifier",
    "AcquisitionNumber",
    "TriggerTime",
    "DiffusionBValue",
    "InstanceNumber",
)
# Their images are views, not slices: one that shows a finding must not be outvoted by its neighbours.
_PROJECTIONS = {"CR", "DX", "MG", "IO", "PX", "XA", "RF", "US", "OP", "XC", "ES", "GM", "DMS"}


def stands_alone(header: Dataset) -> bool:
    """Whether the file is a whole scan: a view, or a volume of several frames."""
    return header.get("Modality") in _PROJECTIONS or (frame_count(header) > 1 and "ConcatenationUID" not in header)


def is_identified(header: Dataset) -> bool:
    """Whether a result can refer to its pixels. It cannot refer to one tile of a mosaic."""
    keywords = ("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "Rows", "Columns")
    return all(header.get(keyword) for keyword in keywords) and not is_mosaic(header)


def layout_of(header: Dataset, options: ReadOptions) -> FileLayout | None:
    """Where a file's frames lie. None for an object that is no image, such as a report or a DICOMDIR."""
    if "Rows" not in header:
        kind = uid.UID(
            str(header.get("SOPClassUID") or getattr(header, "file_meta", {}).get("MediaStorageSOPClassUID"))
        )
        if "Image" in kind.name or not kind.is_valid:
            raise corrupt("DICOM")
        return None
    mosaic, frames = mosaic_of(header), image_count(header)
    options.check_size(header.Columns, header.Rows)
    options.check_size(frames, 1)
    options.check_volume(frames, frame_count(header) * header.Rows * header.Columns)
    if mosaic:
        affines = [mosaic.affine(header, number) for number in range(frames)]
        positions = [None if each is None else (LPS_TO_RAS @ each)[:3, 3].tolist() for each in affines]
    else:
        affines, positions = [attributes.affine(header, 0)], [attributes.position(header, at) for at in range(frames)]
    location = attributes.number_if_valid(header, "SliceLocation")
    is_placed = positions[0] is not None or location is not None or header.get("Modality") in ("CT", "MR", "PT")
    return FileLayout(
        series=str(header.get("SeriesInstanceUID") or ""),
        description=str(header.get("SeriesDescription") or header.get("ProtocolName") or ""),
        patient=str(header.get("PatientID") or ""),
        is_identified=is_identified(header),
        size=(mosaic.width, mosaic.height) if mosaic else (header.Columns, header.Rows),
        is_localizer=attributes.is_localizer(header),
        is_slice=is_placed and not (mosaic or stands_alone(header)),
        acquisition=[attributes.number_if_valid(header, keyword) or 0 for keyword in _ACQUISITION],
        image_type=attributes.image_type(header),
        instance_number=attributes.number_if_valid(header, "InstanceNumber"),
        slice_location=location,
        positions=positions,
        orientations=[attributes.orientation(header, 0 if mosaic else frame) for frame in range(frames)],
        affine=None if affines[0] is None else affines[0].tolist(),
    )
