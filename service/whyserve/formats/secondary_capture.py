"""The concepts and one map on the scan, as a DICOM Secondary Capture."""

from whyserve.errors import BadOptionError, TooLargeError
from whyserve.figures import captions
from whyserve.figures.annotated import annotated, describe_map, main_map
from whyserve.formats.spec import Explained, FormatSpec
from whyserve.imaging.dicom.calls import is_dicom, secondary_capture
from whyserve.schema.plan import Plan
from whyserve.schema.results import Size, pixel_maps

# DICOM's 65,535 rows, less the notices; and less the concepts' list too.
_LONGEST_SIDE, _LONGEST_WITH_CONCEPTS = 60_000, 55_000


def write(explained: Explained) -> bytes:
    result = explained.result
    shown = [describe_map(result, main_map(result))] if pixel_maps(result) else []
    lines = (captions.headline(result) + ".", *shown, captions.model_line(result))
    image, frame = annotated(result, explained.upright), result.provenance.options["frame"]
    return secondary_capture(image, explained.source, frame, result.model, " ".join(lines))


def check(plan: Plan, original: Size) -> None:
    if not (plan.pixel_work() or plan.concepts):
        raise BadOptionError("A DICOM answer shows a map, and these options give none. Ask for a method on pixels.")
    if max(original.width, original.height) > (longest := _LONGEST_WITH_CONCEPTS if plan.concepts else _LONGEST_SIDE):
        raise TooLargeError(f"A DICOM answer takes sides of up to {longest:,} pixels. Scale it down.")


SPEC = FormatSpec(
    "application/dicom",
    "capture.dcm",
    "a Secondary Capture",
    write,
    check=check,
    is_saved=lambda explained: (
        is_dicom(explained.source) and bool(pixel_maps(explained.result) or explained.result.concepts)
    ),
)
