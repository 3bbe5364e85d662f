"""A multipart form, parsed as it arrives, so that its files are held once."""

import logging
import math
from typing import Any, NamedTuple

from python_multipart.multipart import Field, File, FormParser

from whyserve.core.errors import BadOptionError, MalformedInputError, quoted
from whyserve.images.readers import is_zip, kind_of
from whyserve.images.volumes.members import Files, Scan, Uploads

# The parser logs the bytes at which it stumbles.
logging.getLogger("python_multipart.multipart").disabled = True

MOST_FIELDS, MOST_IMAGES = 64, 10_000
_LONGEST_OPTION = 4096
_IN_MEMORY: Any = {"MAX_MEMORY_FILE_SIZE": math.inf}  # By default, a large scan would be spooled to disk.


def is_scan_file(start: bytes) -> bool:
    """Whether the bytes begin as an image or a zip does."""
    return bool(kind_of(start)) or is_zip(start)


class _Part(NamedTuple):
    name: str
    value: bytes
    filename: str
    is_image: bool


class Form:
    def __init__(self, boundary: bytes) -> None:
        self._parts: list[_Part] = []
        self._counts = [0, 0]  # of options, and of images
        self._has_ended = False
        try:
            self._parser = FormParser(
                "multipart/form-data", self._keep, self._keep, self._end, boundary, config=_IN_MEMORY
            )
        except ValueError:
            raise _broken() from None

    def write(self, piece: bytes) -> None:
        try:
            self._parser.write(piece)
        except ValueError:
            if not self._has_ended:
                raise _broken() from None

    def close(self) -> None:
        """The parser and its callbacks refer to each other, and would hold the last file until a collection."""
        vars(self._parser).clear()

    def contents(self) -> tuple[Scan, list[tuple[str, Any]]]:
        """The scan is in the fields named `image`, or else each sequence is in the fields of its own name."""
        if not self._has_ended:
            raise _broken()
        parts = self._parts
        names = (
            ["image"] if any(each.name == "image" for each in parts) else [each.name for each in parts if each.is_image]
        )
        if not names:
            raise MalformedInputError(
                "The form has 0 fields named 'image'. Send one, or one for each file of a series."
            )
        fields = [each for each in parts if each.name not in names]
        for field in fields:
            if len(field.value) > _LONGEST_OPTION:
                raise BadOptionError(f"The form field {quoted(field.name)} is too long for an option.")
        if len(set(names)) > MOST_FIELDS:
            raise MalformedInputError(f"The form has files under over {MOST_FIELDS} names. Name each 'image'.")
        scans = {name: _files([each for each in parts if each.name == name]) for name in dict.fromkeys(names)}
        return scans.get("image", scans), [(each.name, each.value.decode(errors="replace")) for each in fields]

    def _keep(self, part: Field | File) -> None:
        name, filename = (part.field_name or b"").decode(errors="replace"), ""
        if isinstance(part, File):
            stream: Any = part.file_object
            filename, value = (part.file_name or b"").decode(errors="replace"), stream.getvalue()
            stream.close()
        else:
            value = part.value or b""
        self._counts[is_image := name == "image" or is_scan_file(value)] += 1
        if self._counts[is_image] > (most := MOST_IMAGES if is_image else MOST_FIELDS):
            raise MalformedInputError(f"The form has over {most:,} fields. Send the image and its options, or a zip.")
        self._parts.append(_Part(name, value, filename, is_image))

    def _end(self) -> None:
        self._has_ended = True


def _files(parts: list[_Part]) -> Files:
    return Uploads([each.value for each in parts], [each.filename for each in parts]) if parts[1:] else parts[0].value


def _broken() -> MalformedInputError:
    return MalformedInputError(
        "The multipart form is truncated, its boundary is wrong, or a part has no name. Send a whole form."
    )
