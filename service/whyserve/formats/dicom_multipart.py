"""The three DICOM results in one body, as DICOMweb's STOW-RS takes it."""

from whyserve.formats.dicom_results import all_three, check, size
from whyserve.formats.spec import FormatSpec
from whyserve.imaging.dicom import multipart

SPEC = FormatSpec(
    "multipart/related",
    "results.mime",
    "a Secondary Capture, a Structured Report and a Segmentation",
    lambda explained: multipart.join(all_three(explained)),
    check=check,
    size=size,
    is_saved=lambda explained: False,
    content_type=multipart.content_type,
)
