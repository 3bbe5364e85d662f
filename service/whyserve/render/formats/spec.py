"""What an output format says of itself, and what it is written from."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from PIL import Image

from whyserve.core.options import ExplainOptions
from whyserve.core.plan import Plan
from whyserve.core.results import Attribution, ExplainResult, Size, pixel_maps
from whyserve.core.types import Extra
from whyserve.explain.planning import Offers
from whyserve.images.geometry import on_seen_box
from whyserve.images.preprocessing import Preprocessing
from whyserve.render.figures.pictures import to_upright
from whyserve.render.original import Original


@dataclass(frozen=True)
class Explained:
    """A result, and the image that it explains."""

    result: ExplainResult
    original: Original
    preprocessing: Preprocessing
    shared: dict[str, list[bytes]] = field(default_factory=dict)  # files that refer to each other, and so are made once

    @cached_property
    def upright(self) -> Image.Image:
        return to_upright(self.original.stored, self.original.orientation)

    @cached_property
    def drawn(self) -> ExplainResult:
        """The result as figures take it: each map is upright, and fills the part of the scan that the model saw."""
        drawn, steps = ExplainResult.model_construct(**copy.deepcopy(dict(self.result))), self.preprocessing
        for found in pixel_maps(drawn):
            found.values = on_seen_box(found.values, drawn.geometry)
        for item in drawn.concepts.items if drawn.concepts else ():
            item.values = on_seen_box(item.values, drawn.geometry)
        for traversal in drawn.traversals or ():
            traversal.images = on_seen_box(steps.to_unit(steps.shown(traversal.images)), drawn.geometry)
        return drawn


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
