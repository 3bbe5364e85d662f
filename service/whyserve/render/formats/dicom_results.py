"""What the DICOM formats share: the findings, and the three objects that state them."""

from itertools import permutations

from PIL import Image

from whyserve.core.errors import BadOptionError, TooLargeError
from whyserve.core.plan import Plan
from whyserve.core.results import Size, pixel_maps
from whyserve.core.types import NO_FINDING
from whyserve.images.dicom.calls import results
from whyserve.images.dicom.messages import Findings, Segment
from whyserve.images.readers import kind_of
from whyserve.render.figures import captions
from whyserve.render.figures.annotated import annotated, describe_map, main_map, most_pixels
from whyserve.render.figures.regions import regions
from whyserve.render.formats.spec import Explained, Sizes

# DICOM's 65,535 rows, less the notices; and less the concepts' list too.
_LONGEST_SIDE, _LONGEST_WITH_CONCEPTS = 60_000, 55_000
_MOST_PROBABILITIES = 32


def capture_alone(explained: Explained) -> bytes:
    return results(_image(explained), explained.original.file, explained.original.number, _findings(explained, []))[0]


def all_three(explained: Explained) -> list[bytes]:
    """The Secondary Capture, the Structured Report and the Segmentation."""
    if "dicom" not in explained.shared:
        image, found = _image(explained), regions(explained.drawn, explained.upright.size)
        is_answered = explained.result.verdict.status != "unreliable"
        segments = [
            Segment(label=each.label, colour=each.colour, contribution=each.contribution if is_answered else None)
            for each in found
        ]
        masks = [each.mask.crop((0, 0, *image.size)) for each in found]
        explained.shared["dicom"] = results(
            image, explained.original.file, explained.original.number, _findings(explained, segments), masks
        )
    return explained.shared["dicom"]


def check(plan: Plan, original: Size) -> None:
    if not (plan.pixel_work() or plan.concepts):
        raise BadOptionError("A DICOM answer shows a map, and these options give none. Ask for a method on pixels.")
    if max(original.width, original.height) > (longest := _LONGEST_WITH_CONCEPTS if plan.concepts else _LONGEST_SIDE):
        raise TooLargeError(f"A DICOM answer takes sides of up to {longest:,} pixels. Scale it down.")


def size(original: Size, result: int) -> Sizes:
    """The capture has three bytes a pixel. It is copied on its way to the helper, in there, and on its way back."""
    drawn = max(most_pixels(*sides) for sides in permutations((original.width, original.height)))  # It may be turned.
    return Sizes(3 * drawn + original.width * original.height + 2**20, 3 * result + 16 * drawn)


def is_saved(explained: Explained) -> bool:
    return kind_of(explained.original.file) == "dicom" and bool(
        pixel_maps(explained.result) or explained.result.concepts
    )


def _image(explained: Explained) -> Image.Image:
    return annotated(explained.drawn, explained.upright, explained.original.pixel_aspect)


def _findings(explained: Explained, segments: list[Segment]) -> Findings:
    result, prediction = explained.result, explained.result.prediction
    shown = [describe_map(result, main_map(result))] if pixel_maps(result) else []
    lines = (captions.headline(result) + ".", captions.frames_line(result), *shown, captions.model_line(result))
    likeliest = sorted(prediction.probabilities.items(), key=lambda each: -each[1])[:_MOST_PROBABILITIES]
    is_answered = result.verdict.status != "unreliable"
    concepts = result.concepts.items if result.concepts and is_answered else []
    return Findings(
        model=result.model.name,
        version=result.model.version,
        summary=" ".join(filter(None, lines)),
        status=result.verdict.status,
        labels=(prediction.answered or [NO_FINDING]) if is_answered else [],
        probabilities=dict(likeliest) if is_answered else {},
        target=result.target,
        question=captions.question(result),
        concepts=[(captions.concept_name(each), each.contribution) for each in concepts],
        segments=segments,
        warnings=[each.message for each in result.warnings],
        coverage=captions.frames_line(result) or None,
        pixel_aspect=explained.original.pixel_aspect,
    )
