"""A raw, multipart or JSON request, to an image's bytes and its options."""

import base64
import contextlib
import json
import logging
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fastapi import Request
from python_multipart.multipart import Field, File, FormParser, parse_options_header

from whyserve.core.errors import BadOptionError, MalformedInputError, quoted, require_memory
from whyserve.images.readers import is_zip, kind_of
from whyserve.images.volumes.members import Files
from whyserve.serving.gateway.request import Content, Upload
from whyserve.serving.observability.context import current_request
from whyserve.serving.web.connection import Connection

# The parser logs the bytes at which it stumbles.
logging.getLogger("python_multipart.multipart").disabled = True

_MOST_FIELDS, _MOST_IMAGES = 64, 10_000
_LONGEST_OPTION = 4096


def open_upload(request: Request) -> tuple[Connection, Upload[Files]]:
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
) -> tuple[Files, dict[str, Any]]:
    """An image's own bytes outrank the content type, which clients often get wrong."""
    media_type, parameters = parse_options_header(content_type)
    image: Files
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


def _json(document: Any) -> tuple[Files, list[tuple[str, Any]]]:
    given = document.pop("image", None) if isinstance(document, dict) else None
    texts: list[Any] = given if isinstance(given, list) else [given]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise MalformedInputError('The JSON has no image. Send {"image": "<base64>"}.')
    return _files(list(map(from_base64, texts))), list(document.items())


def from_base64(text: str) -> bytes:
    try:
        return base64.b64decode(
            re.sub(r"^data:[^,]{0,100};base64,", "", text).encode().translate(None, b" \t\r\n"), validate=True
        )
    except ValueError:
        raise MalformedInputError(
            "The JSON key 'image' is not base64. Encode the file's bytes; URLs and paths are never fetched."
        ) from None


def _multipart(body: bytes, boundary: bytes) -> tuple[Files, list[tuple[str, Any]]]:
    parts = _parts(body, boundary)
    images = [value for name, value in parts if name == "image"]
    if not images:
        raise MalformedInputError("The form has 0 fields named 'image'. Send one, or one for each file of a series.")
    fields = [(name, value) for name, value in parts if name != "image"]
    for name, value in fields:
        if len(value) > _LONGEST_OPTION:
            raise BadOptionError(f"The form field {quoted(name)} is too long for an option.")
    return _files(images), [(name, value.decode(errors="replace")) for name, value in fields]


def _files(images: list[bytes]) -> Files:
    return images[0] if len(images) == 1 else images


def _parts(body: bytes, boundary: bytes) -> list[tuple[str, bytes]]:
    parts: list[tuple[str, bytes]] = []
    ended: list[bool] = []
    counts = [0, 0]  # of options, and of images

    def keep(part: Field | File) -> None:
        counts[is_image := part.field_name == b"image"] += 1
        if counts[is_image] > (most := _MOST_IMAGES if is_image else _MOST_FIELDS):
            raise MalformedInputError(f"The form has over {most:,} fields. Send the image and its options, or a zip.")
        if isinstance(part, File):
            part.file_object.seek(0)
        value = part.file_object.read() if isinstance(part, File) else part.value
        parts.append(((part.field_name or b"").decode(errors="replace"), value or b""))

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
