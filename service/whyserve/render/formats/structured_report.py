"""The answer, as a DICOM Structured Report."""

from whyserve.render.formats.dicom_results import all_three, check, is_saved
from whyserve.render.formats.spec import FormatSpec

SPEC = FormatSpec(
    None, "report.dcm", "a Structured Report", lambda explained: all_three(explained)[1], check=check, is_saved=is_saved
)
