"""Text files as editors and spreadsheets save them."""

import json
from pathlib import Path

from bs4 import UnicodeDammit

from whyserve.errors import WhyserveError

# Any bytes decode as this, which keeps the library from guessing. Statistical detectors misread short files.
_UNKNOWN = "latin-1"


def read_text(path: Path, error: type[WhyserveError], legacy: bool = True) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark; with `legacy`, also Windows-1252."""
    raw = path.read_bytes() or b"\n"
    found = UnicodeDammit(raw, user_encodings=[json.detect_encoding(raw), *["cp1252"] * legacy, _UNKNOWN])
    if found.unicode_markup is None or found.original_encoding == _UNKNOWN:
        raise error(f"{path} is not text in a known encoding. Save it as UTF-8.")
    return found.unicode_markup.rstrip("\x1a\0")  # DOS's end mark, and the padding of fixed-size exports
