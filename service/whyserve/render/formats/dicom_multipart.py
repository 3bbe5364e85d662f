"""The three DICOM results in one body, as DICOMweb's STOW-RS takes it."""

from whyserve.images.dicom import multipart
from whyserve.render.formats.dicom_results import all_three, check, size
from whyserve.render.formats.spec import FormatSpec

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
