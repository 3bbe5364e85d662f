"""What an output format says of itself, and what it is written from."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image
from pydantic import BaseModel

from whyserve.core.options import ExplainOptions
from whyserve.core.plan import Plan
from whyserve.core.results import Attribution, ConceptContribution, ExplainResult, Size, Traversal
from whyserve.core.types import Extra, Floats
from whyserve.explain.planning import Offers
from whyserve.images.geometry import on_seen_box, stored_point
from whyserve.images.preprocessing import Preprocessing
from whyserve.render.figures.patches import OUTLINE_LEVEL, strength
from whyserve.render.figures.pictures import to_upright
from whyserve.render.figures.planes import Planes
from whyserve.render.figures.regions import strongest_evidence
from whyserve.render.original import Original

Part = TypeVar("Part", bound=BaseModel)


@dataclass(frozen=True)
class Explained:
    """A result, and the image that it explains."""

    result: ExplainResult
    original: Original
    preprocessing: Preprocessing
    shared: dict[str, list[bytes]] = field(default_factory=dict)  # files that refer to each other, and so are made once

    @cached_property
    def planes(self) -> Planes | None:
        """Of a 3-D model's volume: the three through the strongest evidence."""
        if (voxels := self.original.voxels) is None:
            return None
        geometry = self.result.geometry
        return Planes(voxels, geometry, stored_point(strongest_evidence(self.result), geometry))

    @cached_property
    def picture(self) -> Original:
        """What figures are drawn on: the frame, or a volume's planes."""
        if self.planes is None:
            return self.original
        return replace(self.original, stored=self.planes.scan(), orientation=1, pixel_aspect=1)

    @cached_property
    def upright(self) -> Image.Image:
        return to_upright(self.picture.stored, self.picture.orientation)

    @cached_property
    def drawn(self) -> ExplainResult:
        """The result as figures take it: each map is upright, and fills the part of the picture that the model saw."""
        result, steps, planes = self.result, self.preprocessing, self.planes

        def flat(values: Floats, absent: float = 0) -> Floats:
            return planes.of_map(values, absent) if planes else on_seen_box(values, result.geometry)

        def of_map(found: Attribution) -> Attribution:
            if found.path == "latent_to_prediction":
                return found
            return _with(
                found, values=flat(found.values, 0 if found.weights is None else float(np.median(found.values)))
            )

        def of_concept(item: ConceptContribution) -> ConceptContribution:
            values = flat(item.values)
            if planes:  # An outline lies at a share of the whole volume's peak, which these planes may miss.
                values *= flat(strength(item.values)) >= OUTLINE_LEVEL
            return _with(item, values=values)

        def of_traversal(traversal: Traversal) -> Traversal:
            images = steps.to_unit(steps.shown(traversal.images))
            return _with(traversal, images=np.array([list(map(flat, image)) for image in images]))

        return _with(
            result,
            attributions=list(map(of_map, result.attributions)),
            concepts=result.concepts and _with(result.concepts, items=list(map(of_concept, result.concepts.items))),
            traversals=result.traversals and list(map(of_traversal, result.traversals)),
        )


def _with(model: Part, **changes: object) -> Part:
    return model.model_copy(update=changes)


class Sizes(NamedTuple):
    """Upper bounds, in bytes."""

    answer: int
    working: int  # while it is written, beside the decoded image


def like_the_json(original: Size, result: int) -> Sizes:
    return Sizes(result, 3 * result)


@dataclass(frozen=True)
class FormatSpec:
    media_type: str | None  # for Accept; None: HTTP does not offer it
    filename: str  # in the folder that `whyserve explain` writes. In Python, its suffix picks the format.
    description: str
    write: Callable[[Explained], bytes]
    needs: tuple[Extra, ...] = ()  # added to `include`, unless the caller has set that
    check: Callable[[Plan, Size], None] = lambda plan, original: None  # refuses, before the work, what it cannot write
    size: Callable[[Size, int], Sizes] = like_the_json  # from the original's, and that of the result as JSON
    is_saved: Callable[[Explained], bool] = lambda explained: True  # by the command line, which is not told a format
    content_type: Callable[[bytes], str] | None = None  # of what was written, where it has parameters


def with_needs(options: ExplainOptions, formats: Iterable[FormatSpec], offered: Offers) -> ExplainOptions:
    """The options, with the extras that these formats show, as far as the model offers them."""
    if "include" in options.model_fields_set:
        return options
    possible = set(offered.include) - ({"traversals"} if options.paths == ["image_to_prediction"] else set())
    include = dict.fromkeys([*options.include, *(need for spec in formats for need in spec.needs if need in possible)])
    return options.model_copy(update={"include": list(include)})


def name_parts(found: Attribution) -> list[str]:
    """What tells an attribution from the others of its result."""
    return [found.path, found.method, *([] if found.latent is None else [str(found.latent)])]
