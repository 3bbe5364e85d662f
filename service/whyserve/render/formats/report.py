"""The report figure, as a PNG."""

from whyserve.core.results import Size
from whyserve.render.figures.pictures import png
from whyserve.render.figures.report import report
from whyserve.render.formats.spec import Explained, FormatSpec, Sizes


def write(explained: Explained) -> bytes:
    return png(report(explained.drawn, explained.upright))


def size(original: Size, result: int) -> Sizes:
    """A part for the scan, and panels that grow with the result. Those of a tiny model's maps are enlarged."""
    if original.depth:  # A volume's planes are of one size, and its maps there are far smaller than the result's.
        return Sizes(2**24, 3 * result + 2**27)
    drawn = 3 * min(original.width * original.height, 1600**2) + 2**21 + 4 * result
    return Sizes(drawn // 2, 3 * result + 2**24 + 6 * drawn + 4 * original.width * original.height)


SPEC = FormatSpec("image/png", "report.png", "the report figure", write, needs=("traversals",), size=size)
