"""What the DICOM formats share: the findings, and the three objects that state them."""

import math
from itertools import permutations

import numpy as np
from PIL import Image

from whyserve.core.errors import BadOptionError, TooLargeError
from whyserve.core.plan import Plan
from whyserve.core.results import Size, main_map, pixel_maps
from whyserve.core.types import NO_FINDING
from whyserve.images.dicom.calls import results, volume_results
from whyserve.images.dicom.messages import Findings, Segment
from whyserve.images.geometry import on_original
from whyserve.images.readers import kind_of
from whyserve.render.figures import captions
from whyserve.render.figures.annotated import annotated, describe_map, most_pixels
from whyserve.render.figures.patches import OUTLINE_LEVEL
from whyserve.render.figures.regions import mask_on_scan, regions
from whyserve.render.formats.spec import Explained, Sizes

# DICOM's 65,535 rows, less the notices; and less the concepts' list too.
_LONGEST_SIDE, _LONGEST_WITH_CONCEPTS = 60_000, 55_000
# The notes are as wide as the scan and hundreds of rows high, so a long, thin strip would make a huge, empty capture.
_LONGEST_STRIP, _STRIP_SHAPE = 8192, 16
_MOST_PROBABILITIES = 32


def capture_alone(explained: Explained) -> bytes:
    return results(_image(explained), *_key_frame(explained), _findings(explained, []))[0]


def all_three(explained: Explained) -> list[bytes]:
    """The Secondary Capture, the Structured Report and the Segmentation."""
    if "dicom" not in explained.shared:
        slices = explained.original.slices
        is_referable = bool(slices) and all(each.layout and each.layout.is_identified for each in slices)
        image, found = _image(explained), regions(explained.result if is_referable else explained.drawn)
        is_answered = explained.result.verdict.status != "unreliable"
        segments = [
            Segment(label=each.label, colour=each.colour, contribution=each.contribution if is_answered else None)
            for each in found
        ]
        findings, geometry = _findings(explained, segments), explained.result.geometry
        if explained.planes and is_referable:
            inside = (on_original(each.shares.astype(np.float32), geometry) >= OUTLINE_LEVEL for each in found)
            voxels = map(explained.planes.on_source_slices, inside)
            places = {member: at for at, member in enumerate(dict.fromkeys(each.member for each in slices))}
            files, frames = [each.read for each in places], [(places[each.member], each.number) for each in slices]
            made = volume_results(image, files, frames, explained.planes.source_slice, findings, voxels)
        else:
            masks = [mask_on_scan(each.shares, explained.upright.size, geometry.crop) for each in found]
            made = results(image, *_key_frame(explained), findings, [each.crop((0, 0, *image.size)) for each in masks])
        explained.shared["dicom"] = made
    return explained.shared["dicom"]


def _key_frame(explained: Explained) -> tuple[bytes, int]:
    """The file that the results refer to, and the frame in it."""
    if explained.planes and (slices := explained.original.slices):
        key = slices[explained.planes.source_slice]
        return key.member.read(), key.number
    return explained.original.file, explained.original.number


def check(plan: Plan, original: Size) -> None:
    if not (plan.pixel_work() or plan.concepts):
        raise BadOptionError("A DICOM answer shows a map, and these options give none. Ask for a method on pixels.")
    if _is_long_strip(original):
        raise TooLargeError(
            f"A DICOM answer takes a side of over {_LONGEST_STRIP:,} pixels only if the other is at least "
            f"1/{_STRIP_SHAPE} as long. Scale it down, or ask for another format."
        )
    if max(original.width, original.height) > (longest := _LONGEST_WITH_CONCEPTS if plan.concepts else _LONGEST_SIDE):
        raise TooLargeError(f"A DICOM answer takes sides of up to {longest:,} pixels. Scale it down.")


def _is_long_strip(original: Size) -> bool:
    shorter, longer = sorted((original.width, original.height))
    return longer > max(_LONGEST_STRIP, _STRIP_SHAPE * shorter)


def size(original: Size, result: int) -> Sizes:
    """The capture has three bytes a pixel. It is copied on its way to the helper, in there, and on its way back."""
    if original.depth:  # In the helper, each of up to five segments takes a byte a voxel, and highdicom eleven more.
        voxels = math.prod(original.shape)
        return Sizes(2**23 + voxels, 3 * result + 2**27 + 16 * voxels)
    drawn = max(most_pixels(*sides) for sides in permutations((original.width, original.height)))  # It may be turned.
    return Sizes(3 * drawn + original.width * original.height + 2**20, 3 * result + 16 * drawn)


def is_saved(explained: Explained) -> bool:
    is_dicom = explained.original.slices or kind_of(explained.original.file) == "dicom"
    has_evidence = pixel_maps(explained.result) or explained.result.concepts
    return bool(is_dicom and has_evidence) and not _is_long_strip(explained.result.geometry.original)


def _image(explained: Explained) -> Image.Image:
    return annotated(explained.drawn, explained.upright, explained.picture.pixel_aspect)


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
        labels=(prediction.answered or [NO_FINDING]) if is_answered and not prediction.values else [],
        probabilities=dict(likeliest) if is_answered else {},
        values=prediction.values or {} if is_answered else {},
        intervals=prediction.intervals or {},
        sequences=result.sequences.contributions if result.sequences and is_answered else {},
        target=result.target,
        question=captions.question(result),
        concepts=[(captions.concept_name(each), each.contribution) for each in concepts],
        segments=segments,
        warnings=[each.message for each in result.warnings],
        coverage=(captions.WHOLE_VOLUME if explained.planes else captions.frames_line(result)) or None,
        pixel_aspect=explained.picture.pixel_aspect,
        shows_planes=bool(explained.planes),
    )
