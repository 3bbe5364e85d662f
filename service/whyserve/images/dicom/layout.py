"""What a DICOM file's header says about its place in a volume."""

from pydicom import Dataset, uid

from whyserve.images.dicom import attributes
from whyserve.images.dicom.messages import FileLayout
from whyserve.images.dicom.parsing import frame_count
from whyserve.images.picture import Reading, corrupt


def layout_of(header: Dataset, reading: Reading) -> FileLayout | None:
    """None for an object that is no image, such as a report or a DICOMDIR."""
    if "Rows" not in header:
        kind = uid.UID(
            str(header.get("SOPClassUID") or getattr(header, "file_meta", {}).get("MediaStorageSOPClassUID"))
        )
        if "Image" in kind.name or not kind.is_valid:
            raise corrupt("DICOM")
        return None
    frames = frame_count(header)
    reading.check_size(header.Columns, header.Rows)
    reading.check_size(frames, 1)
    reading.check_volume(frames, frames * header.Rows * header.Columns)
    return FileLayout(
        series=str(header.get("SeriesInstanceUID") or ""),
        size=(header.Columns, header.Rows),
        instance_number=attributes.number_if_valid(header, "InstanceNumber"),
        slice_location=attributes.number_if_valid(header, "SliceLocation"),
        positions=[attributes.position(header, frame) for frame in range(frames)],
        orientations=[attributes.orientation(header, frame) for frame in range(frames)],
    )
