"""The three request forms, to an image's bytes and its options."""

import base64
import json
import logging
import re
from collections.abc import Iterable
from typing import Any

from python_multipart import MultipartParser
from python_multipart.multipart import parse_options_header

from whyserve.errors import BadOptionError, MalformedInputError, quoted
from whyserve.imaging.decode import looks_like_image

# The parser logs the bytes at which it stumbles.
logging.getLogger("python_multipart.multipart").disabled = True

_MOST_FIELDS = 64
_LONGEST_OPTION = 4096


def read_request(body: bytes, content_type: str, query: Iterable[tuple[str, str]]) -> tuple[bytes, dict[str, Any]]:
    """An image's own bytes outrank the content type, which clients often get wrong."""
    media_type, parameters = parse_options_header(content_type)
    fields: list[tuple[str, Any]] = []
    if not body or looks_like_image(body):
        image = body
    elif media_type.lower() == b"multipart/form-data":
        image, fields = _multipart(body, parameters.get(b"boundary", b""))
    elif media_type.lower().endswith(b"json") or re.match(rb'\s*\{\s*"', body):
        image, fields = _json(body)
    else:
        image = body
    options: dict[str, Any] = {}
    for name, value in [*query, *fields]:
        if name in options and options[name] != value:
            raise BadOptionError(f"The option {quoted(name)} is given twice. Give it once; join a list with commas.")
        options[name] = value
    return image, options


def _json(body: bytes) -> tuple[bytes, list[tuple[str, Any]]]:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        raise MalformedInputError('The body is not valid JSON. Send {"image": "<base64>"}.') from None
    if not isinstance(document, dict) or not isinstance(text := document.pop("image", None), str):
        raise MalformedInputError('The JSON has no image. Send {"image": "<base64>"}.')
    try:
        encoded = "".join(re.sub(r"^data:[^,]{0,100};base64,", "", text).split())
        return base64.b64decode(encoded, validate=True), list(document.items())
    except ValueError:
        raise MalformedInputError(
            "The JSON key 'image' is not base64. Encode the file's bytes; URLs and paths are never fetched."
        ) from None


def _multipart(body: bytes, boundary: bytes) -> tuple[bytes, list[tuple[str, Any]]]:
    parts = _parts(body, boundary)
    images = [value for name, value in parts if name == "image"]
    if len(images) != 1:
        raise MalformedInputError(f"The form has {len(images)} fields named 'image'. Send exactly one.")
    fields = [(name, value) for name, value in parts if name != "image"]
    for name, value in fields:
        if len(value) > _LONGEST_OPTION:
            raise BadOptionError(f"The form field {quoted(name)} is too long for an option.")
    return images[0], [(name, value.decode(errors="replace")) for name, value in fields]


def _parts(body: bytes, boundary: bytes) -> list[tuple[str, bytes]]:
    """Parse in memory: Starlette's form parser would spool a large scan to disk."""
    parts: list[tuple[bytearray, bytearray]] = []  # headers, value
    ended = []

    def begin() -> None:
        if len(parts) == _MOST_FIELDS:
            raise MalformedInputError(f"The form has over {_MOST_FIELDS} fields. Send the image and its options.")
        parts.append((bytearray(), bytearray()))

    try:
        parser = MultipartParser(
            boundary,
            {
                "on_part_begin": begin,
                "on_header_field": lambda data, start, end: parts[-1][0].extend(data[start:end].lower() + b":"),
                "on_header_value": lambda data, start, end: parts[-1][0].extend(data[start:end] + b"\n"),
                "on_part_data": lambda data, start, end: parts[-1][1].extend(data[start:end]),
                "on_end": lambda: ended.append(True),
            },
        )
        parser.write(body)
    except ValueError:
        ended.clear()
    if not ended:
        raise MalformedInputError("The multipart form is truncated, or its boundary is wrong. Send it whole.")
    return [(_field_name(bytes(headers)), bytes(value)) for headers, value in parts]


def _field_name(headers: bytes) -> str:
    disposition = re.search(rb"^content-disposition:(.*)", headers, re.MULTILINE)
    return parse_options_header(disposition[1] if disposition else b"")[1].get(b"name", b"").decode(errors="replace")
