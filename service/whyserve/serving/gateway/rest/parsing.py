"""A raw, multipart or JSON request, to an image's bytes and its options."""

import base64
import contextlib
import json
import logging
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from fastapi import Request
from python_multipart.multipart import Field, File, FormParser, parse_options_header

from whyserve.core.errors import BadOptionError, MalformedInputError, quoted, require_memory
from whyserve.images.readers import is_zip, kind_of
from whyserve.images.volumes.members import Files, Scan, Uploads
from whyserve.serving.gateway.request import Content, Upload
from whyserve.serving.observability.context import current_request
from whyserve.serving.web.connection import Connection

# The parser logs the bytes at which it stumbles.
logging.getLogger("python_multipart.multipart").disabled = True

_MOST_FIELDS, _MOST_IMAGES = 64, 10_000
_LONGEST_OPTION = 4096


def open_upload(request: Request) -> tuple[Connection, Upload[Scan]]:
    content_type, query = request.headers.get("content-type", ""), request.query_params.multi_items()
    return upload_with(request, lambda body, memory: read_request(body, content_type, query, memory))


def upload_with(
    request: Request, parse: Callable[[bytes, int], tuple[Content, Mapping[str, Any]]]
) -> tuple[Connection, Upload[Content]]:
    connection = Connection(request)
    return connection, Upload(current_request.get().ids[0], request.scope["reservation"], connection.body(), parse)


def json_of(text: bytes, memory: float, example: str) -> Any:
    """Each value becomes an object of up to a hundred bytes, and a text may grow to four bytes a letter."""
    require_memory((5 if text.isascii() else 14) * len(text) + 100 * sum(map(text.count, (b",", b"[", b"{"))), memory)
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise MalformedInputError(f"The body is not valid JSON. Send {example}.") from None


def read_request(
    body: bytes, content_type: str, query: Iterable[tuple[str, str]], memory: float = math.inf
) -> tuple[Scan, dict[str, Any]]:
    """An image's own bytes outrank the content type, which clients often get wrong."""
    media_type, parameters = parse_options_header(content_type)
    image: Scan
    fields: list[tuple[str, Any]] = []
    if not body or kind_of(body) or is_zip(body):
        image = body
    elif media_type.lower() == b"multipart/form-data":
        require_memory(2 * len(body), memory)
        image, fields = _multipart(body, parameters.get(b"boundary", b""))
    elif media_type.lower().endswith(b"json") or re.match(rb'\s*\{\s*"', body):
        image, fields = _json(json_of(body, memory, '{"image": "<base64>"}'))
    else:
        image = body
    options: dict[str, Any] = {}
    for name, value in [*query, *fields]:
        if name in options and options[name] != value:
            raise BadOptionError(f"The option {quoted(name)} is given twice. Give it once; join a list with commas.")
        options[name] = value
    return image, options


def _json(document: Any) -> tuple[Scan, list[tuple[str, Any]]]:
    given = document.pop("image", None) if isinstance(document, dict) else None
    if given and isinstance(given, dict):
        return {name: _from_json(each) for name, each in given.items()}, list(document.items())
    return _from_json(given), list(document.items())


def _from_json(given: Any) -> Files:
    texts: list[Any] = given if isinstance(given, list) else [given]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise MalformedInputError('The JSON has no image. Send {"image": "<base64>"}.')
    return from_base64(texts[0]) if len(texts) == 1 else list(map(from_base64, texts))


def from_base64(text: str) -> bytes:
    try:
        return base64.b64decode(
            re.sub(r"^data:[^,]{0,100};base64,", "", text).encode().translate(None, b" \t\r\n"), validate=True
        )
    except ValueError:
        raise MalformedInputError(
            "The JSON key 'image' is not base64. Encode the file's bytes; URLs and paths are never fetched."
        ) from None


class _Part(NamedTuple):
    name: str
    value: bytes
    filename: str
    is_image: bool


def _multipart(body: bytes, boundary: bytes) -> tuple[Scan, list[tuple[str, Any]]]:
    """The scan is in the fields named `image`, or else each sequence is in the fields of its own name."""
    parts = _parts(body, boundary)
    names = ["image"] if any(each.name == "image" for each in parts) else [each.name for each in parts if each.is_image]
    if not names:
        raise MalformedInputError("The form has 0 fields named 'image'. Send one, or one for each file of a series.")
    fields = [each for each in parts if each.name not in names]
    for field in fields:
        if len(field.value) > _LONGEST_OPTION:
            raise BadOptionError(f"The form field {quoted(field.name)} is too long for an option.")
    if len(set(names)) > _MOST_FIELDS:
        raise MalformedInputError(f"The form has files under over {_MOST_FIELDS} names. Name each 'image'.")
    scans = {name: _files([each for each in parts if each.name == name]) for name in dict.fromkeys(names)}
    return scans.get("image", scans), [(each.name, each.value.decode(errors="replace")) for each in fields]


def _files(parts: list[_Part]) -> Files:
    return Uploads([each.value for each in parts], [each.filename for each in parts]) if parts[1:] else parts[0].value


def _parts(body: bytes, boundary: bytes) -> list[_Part]:
    parts: list[_Part] = []
    ended: list[bool] = []
    counts = [0, 0]  # of options, and of images

    def keep(part: Field | File) -> None:
        name, filename = (part.field_name or b"").decode(errors="replace"), ""
        if isinstance(part, File):
            part.file_object.seek(0)
            filename = (part.file_name or b"").decode(errors="replace")
        value = (part.file_object.read() if isinstance(part, File) else part.value) or b""
        counts[is_image := name == "image" or bool(kind_of(value)) or is_zip(value)] += 1
        if counts[is_image] > (most := _MOST_IMAGES if is_image else _MOST_FIELDS):
            raise MalformedInputError(f"The form has over {most:,} fields. Send the image and its options, or a zip.")
        parts.append(_Part(name, value, filename, is_image))

    in_memory = {"MAX_MEMORY_FILE_SIZE": math.inf}  # By default, a large scan would be spooled to disk.
    with contextlib.suppress(ValueError):
        FormParser("multipart/form-data", keep, keep, lambda: ended.append(True), boundary, config=in_memory).write(
            body
        )
    if not ended:
        raise MalformedInputError(
            "The multipart form is truncated, its boundary is wrong, or a part has no name. Send a whole form."
        )
    return parts
