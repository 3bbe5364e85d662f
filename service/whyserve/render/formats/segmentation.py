"""The evidence, as a DICOM Segmentation."""

from whyserve.render.formats.dicom_results import all_three, check, is_saved
from whyserve.render.formats.spec import FormatSpec

SPEC = FormatSpec(
    None,
    "segmentation.dcm",
    "a Segmentation",
    lambda explained: all_three(explained)[2],
    check=check,
    is_saved=is_saved,
)
