"""The media type of /explain's answer, from the Accept header."""

from contextlib import suppress

import mimeparse

from whyserve.core.errors import NotAcceptableError
from whyserve.core.stream import MEDIA_TYPE as STREAM
from whyserve.render.formats import BY_MEDIA_TYPE

_MEDIA_TYPES = (*BY_MEDIA_TYPE, STREAM)


def choose_media_type(accept: str) -> str:
    """The highest quality wins, then the more exact range, then the earlier one (RFC 9110, 12.5.1)."""
    ranges: dict[str, tuple[float, int]] = {}
    for place, item in enumerate(accept.lower().split(",") if accept.strip() else ["*/*"]):
        with suppress(mimeparse.MimeTypeParseException):
            kind, subtype, parameters = mimeparse.parse_media_range(item)
            ranges.setdefault(f"{kind}/{subtype}", (float(parameters["q"]), place))

    def merit(media_type: str) -> tuple[float, int, int]:
        for vagueness, name in enumerate((media_type, media_type.partition("/")[0] + "/*", "*/*")):
            if name in ranges:
                return ranges[name][0], -vagueness, -ranges[name][1]
        return 0, 0, 0

    if not merit(best := max(_MEDIA_TYPES, key=merit))[0]:
        raise NotAcceptableError(f"The Accept header allows none of the output formats: {', '.join(_MEDIA_TYPES)}.")
    return best
