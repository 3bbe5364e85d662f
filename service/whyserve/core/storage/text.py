"""Text files as editors and spreadsheets save them."""

from pathlib import Path

import chardet

from whyserve.core.errors import WhyserveError


def read_text(path: Path, error: type[WhyserveError]) -> str:
    """A file's text, whether it is in a Unicode encoding or in one of Windows' code pages."""
    raw = path.read_bytes()
    # Among the code pages of DOS and older systems too, short Western files are misread twice as often.
    found = chardet.detect(raw, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(raw) + 1)
    try:
        return raw.decode(found["encoding"] or "utf-8").rstrip("\x1a\0")  # DOS's end mark, and an export's padding
    except UnicodeError:
        raise error(f"{path} is not text in a known encoding. Save it as UTF-8.") from None
