"""One map on the scan, as a DICOM Secondary Capture."""

from whyserve.errors import BadOptionError, TooLargeError
from whyserve.figures import captions
from whyserve.figures.annotated import annotated, describe_map, main_map
from whyserve.formats.spec import Explained, FormatSpec
from whyserve.imaging.dicom.calls import is_dicom, secondary_capture
from whyserve.schema.plan import Plan
from whyserve.schema.results import Size, pixel_maps

# DICOM's 65,535 rows, less the notices.
_LONGEST_SIDE = 60_000


def write(explained: Explained) -> bytes:
    result = explained.result
    lines = (captions.headline(result) + ".", describe_map(result, main_map(result)), captions.model_line(result))
    image, frame = annotated(result, explained.upright), result.provenance.options["frame"]
    return secondary_capture(image, explained.source, frame, result.model, " ".join(lines))


def check(plan: Plan, original: Size) -> None:
    if not plan.pixel_work():
        raise BadOptionError("A DICOM answer shows a map, and these options give none. Ask for a method on pixels.")
    if max(original.width, original.height) > _LONGEST_SIDE:
        raise TooLargeError(f"A DICOM answer takes sides of up to {_LONGEST_SIDE:,} pixels. Scale it down.")


SPEC = FormatSpec(
    "application/dicom",
    "capture.dcm",
    "a Secondary Capture",
    write,
    check=check,
    is_saved=lambda explained: is_dicom(explained.source) and bool(pixel_maps(explained.result)),
)
