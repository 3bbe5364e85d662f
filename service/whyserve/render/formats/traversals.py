"""The traversals, as an animated GIF."""

from whyserve.core.errors import BadOptionError
from whyserve.core.plan import Plan
from whyserve.core.results import Size
from whyserve.render.figures.animation import animation
from whyserve.render.formats.spec import Explained, FormatSpec


def check(plan: Plan, original: Size) -> None:
    if "traversals" not in plan.include:
        raise BadOptionError("The animation shows traversals. Add them to 'include'.")


def write(explained: Explained) -> bytes:
    return animation(explained.drawn, explained.drawn.traversals or [], explained.upright.size)


# It has no media type, because Java's HTTP client lists image/gif in its default Accept, and expects JSON.
SPEC = FormatSpec(
    None,
    "traversals.gif",
    "the traversals, animated",
    write,
    needs=("traversals",),
    check=check,
    is_saved=lambda explained: bool(explained.result.traversals),
)
