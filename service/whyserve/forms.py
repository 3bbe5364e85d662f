"""An explanation in each of the forms in which it is sent or saved."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from whyserve.errors import BadOptionError, TooLargeError
from whyserve.figures import captions
from whyserve.figures.animation import animation
from whyserve.figures.annotated import annotated, describe_map, main_map
from whyserve.figures.overlays import overlay, scale_of
from whyserve.figures.pictures import png
from whyserve.figures.report import report
from whyserve.imaging.dicom.calls import secondary_capture
from whyserve.imaging.picture import Picture, to_upright
from whyserve.imaging.prepare import flatten
from whyserve.plan import Offers, Plan
from whyserve.schema.options import ExplainOptions
from whyserve.schema.results import Attribution, ExplainResult, Size

# DICOM's 65,535 rows, less the notices.
_LONGEST_CAPTURE_SIDE = 60_000


def with_figure_defaults(options: ExplainOptions, offered: Offers) -> ExplainOptions:
    """The report shows traversals, so it gets them unless the caller has said what to include."""
    has_latent_paths = options.paths != ["image_to_prediction"]
    if "include" in options.model_fields_set or "traversals" not in offered.include or not has_latent_paths:
        return options
    return options.model_copy(update={"include": [*options.include, "traversals"]})


def check_capture(plan: Plan, original: Size) -> None:
    """Refuse, before the work is done, an explanation that cannot become a Secondary Capture."""
    if not plan.pixel_work():
        raise BadOptionError("A DICOM answer shows a map, and these options give none. Ask for a method on pixels.")
    if max(original.width, original.height) > _LONGEST_CAPTURE_SIDE:
        raise TooLargeError(f"A DICOM answer takes sides of up to {_LONGEST_CAPTURE_SIDE:,} pixels. Scale it down.")


def has_pixel_map(result: ExplainResult) -> bool:
    return any(found.path != "latent_to_prediction" for found in result.attributions)


def as_npz(result: ExplainResult) -> bytes:
    """The arrays by name, and as `result` the JSON without them. Nothing is pickled."""
    arrays: dict[str, Any] = {} if result.input is None else {"input": result.input}
    arrays |= {"/".join(_name(found)): found.values for found in result.attributions}
    for traversal in result.traversals or ():
        arrays[f"traversals/{traversal.latent}"] = traversal.images
        arrays[f"traversal_probabilities/{traversal.latent}"] = traversal.probabilities
    rest: Any = {
        "input": True,
        "attributions": {"__all__": {"values"}},
        "traversals": {"__all__": {"images", "probabilities"}},
    }
    stream = io.BytesIO()
    np.savez(stream, result=np.array(result.model_dump_json(exclude=rest)), **arrays)
    return stream.getvalue()


def _name(found: Attribution) -> list[str]:
    return [found.path, found.method, *([] if found.latent is None else [str(found.latent)])]


@dataclass(frozen=True)
class Drawings:
    """The forms that show the original."""

    result: ExplainResult
    picture: Picture
    background: float

    def report(self) -> bytes:
        return png(report(self.result, self._upright))

    def capture(self, source: bytes) -> bytes:
        """`source` is the file that was explained."""
        result = self.result
        lines = (captions.headline(result) + ".", describe_map(result, main_map(result)), captions.model_line(result))
        frame = result.provenance.options["frame"]
        return secondary_capture(annotated(result, self._upright), source, frame, result.model, " ".join(lines))

    def overlays(self) -> Iterator[tuple[str, bytes]]:
        """A name and a PNG per pixel map. It has the original's grid and orientation tag, so the two always align."""
        orientation, exif = self.picture.orientation, Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        for found in self.result.attributions:
            if found.path != "latent_to_prediction":
                image = overlay(self._stored, found.values, scale_of(found), orientation)
                yield "-".join(_name(found)).replace(":", "_"), png(image, exif=exif)

    def animation(self) -> bytes | None:
        traversals = self.result.traversals
        return animation(self.result, traversals, self._upright.size) if traversals else None

    @cached_property
    def _stored(self) -> Image.Image:
        return flatten(self.picture.image, self.background)

    @cached_property
    def _upright(self) -> Image.Image:
        return to_upright(self._stored, self.picture.orientation)
