"""The form of /explain's answer, from the Accept header."""

import re

from whyserve.errors import NotAcceptableError
from whyserve.schema import stream

JSON, PNG, DICOM, NPZ, NDJSON = FORMS = (
    "application/json",
    "image/png",
    "application/dicom",
    "application/x-npz",
    stream.MEDIA_TYPE,
)


def choose_form(accept: str) -> str:
    """The highest quality wins, then the more exact range, then the earlier one (RFC 9110, 12.5.1)."""
    ranges: dict[str, tuple[float, int]] = {}
    for place, item in enumerate(accept.lower().split(",") if accept.strip() else ["*/*"]):
        quality = re.search(r";\s*q=(\d*\.?\d+)", item)
        ranges.setdefault(item.partition(";")[0].strip(), (float(quality[1]) if quality else 1, place))

    def merit(form: str) -> tuple[float, int, int]:
        for vagueness, name in enumerate((form, form.partition("/")[0] + "/*", "*/*")):
            if name in ranges:
                return ranges[name][0], -vagueness, -ranges[name][1]
        return 0, 0, 0

    if not merit(best := max(FORMS, key=merit))[0]:
        raise NotAcceptableError(f"The Accept header allows none of the answer's forms: {', '.join(FORMS)}.")
    return best
