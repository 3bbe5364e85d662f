"""The traversals, as an animated GIF."""

from whyserve.figures.animation import animation
from whyserve.formats.spec import Explained, FormatSpec


def write(explained: Explained) -> bytes:
    return animation(explained.result, explained.result.traversals or [], explained.upright.size)


# It has no media type, because Java's HTTP client lists image/gif in its default Accept, and expects JSON.
SPEC = FormatSpec(
    None,
    "traversals.gif",
    "the traversals, animated",
    write,
    needs=("traversals",),
    is_saved=lambda explained: bool(explained.result.traversals),
)
