"""The traversals, as an animated GIF."""

from whyserve.errors import BadOptionError
from whyserve.figures.animation import animation
from whyserve.formats.spec import Explained, FormatSpec
from whyserve.schema.plan import Plan
from whyserve.schema.results import Size


def check(plan: Plan, original: Size) -> None:
    if "traversals" not in plan.include:
        raise BadOptionError("The animation shows traversals. Add them to 'include'.")


def write(explained: Explained) -> bytes:
    return animation(explained.result, explained.result.traversals or [], explained.upright.size)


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
