"""The output formats of an explanation, one file each. HTTP, the command line and Python all read this table."""

from importlib import import_module

from whyserve.render.formats.spec import FormatSpec

# Where a caller accepts several alike, the first wins.
_MODULES = (
    "json",
    "report",
    "secondary_capture",
    "structured_report",
    "segmentation",
    "dicom_multipart",
    "npz",
    "nifti",
    "traversals",
)

FORMATS: list[FormatSpec] = [import_module(f"{__name__}.{module}").SPEC for module in _MODULES]
BY_MEDIA_TYPE = {spec.media_type: spec for spec in FORMATS if spec.media_type}
