"""The classes' names, as `--labels` gives them."""

import json
import re
from contextlib import suppress
from pathlib import Path

from whyserve.core.errors import ConfigurationError, DataError
from whyserve.core.storage.text import read_text

_NUMBERED_LINES = (
    re.compile(r"""["']?(?P<index>\d{1,6})["']?(\s*[:,;=)|\t]|\.?\s+(-\s)?)\s*(?P<name>\S.*?),?"""),  # 1 cyst
    re.compile(r"""(?P<name>\S.*?)(\s*[:,;=|\t]\s*)(?P<index>\d{1,6}),?"""),  # cyst: 1
)


def read_labels(text: str) -> list[str]:
    """Names with commas between them; or a file with one on each line, numbered or not, or a JSON list or table."""
    is_file = len(text) <= 255 and Path(text).is_file()
    if not is_file and "," not in text and ("." in text or "/" in text):
        raise ConfigurationError(f"There is no labels file {text}. Give a file, or names with commas between them.")
    if not is_file:
        return [name.strip() for name in text.split(",")]
    contents = read_text(Path(text), DataError)
    with suppress(ValueError):
        if isinstance(listed := json.loads(contents), list):
            return [str(name) for name in listed]
        if isinstance(listed, dict):
            contents = "\n".join(f"{key}: {value}" for key, value in listed.items())
    lines = [line.strip() for line in contents.splitlines() if line.strip()]
    return next(filter(None, (_by_number(lines, form) for form in _NUMBERED_LINES)), lines)


def _by_number(lines: list[str], form: re.Pattern[str]) -> list[str] | None:
    """The names in their numbers' order. Numbers that skip, or that alone tell names apart, are part of the names."""
    matches = [match for line in lines if (match := form.fullmatch(line))]
    names = {int(match["index"]): match["name"].strip("\"'") for match in matches}
    first = min(names, default=0)
    if first > 1 or sorted(names) != list(range(first, first + len(lines))) or len(set(names.values())) < len(lines):
        return None
    return [names[index] for index in sorted(names)]
