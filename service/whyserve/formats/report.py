"""The report figure, as a PNG."""

from whyserve.figures.pictures import png
from whyserve.figures.report import report
from whyserve.formats.spec import Explained, FormatSpec


def write(explained: Explained) -> bytes:
    return png(report(explained.result, explained.upright))


SPEC = FormatSpec("image/png", "report.png", "the report figure", write, needs=("traversals",))
