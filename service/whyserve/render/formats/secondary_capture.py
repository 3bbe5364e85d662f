"""The concepts and one map on the scan, as a DICOM Secondary Capture."""

from whyserve.render.formats.dicom_results import capture_alone, check, is_saved, size
from whyserve.render.formats.spec import FormatSpec

SPEC = FormatSpec(
    "application/dicom", "capture.dcm", "a Secondary Capture", capture_alone, check=check, size=size, is_saved=is_saved
)
