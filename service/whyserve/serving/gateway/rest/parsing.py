"""A raw, multipart or JSON request, to an image's bytes and its options."""

import asyncio
import base64
import json
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import closing
from typing import Any

from fastapi import Request
from python_multipart.multipart import parse_options_header

from whyserve.core.errors import BadOptionError, MalformedInputError, quoted, require_memory
from whyserve.images.volumes.members import Files, Scan
from whyserve.serving.gateway.request import Content, Upload
from whyserve.serving.gateway.rest.forms import MOST_IMAGES, Form, is_scan_file
from whyserve.serving.observability.context import current_request
from whyserve.serving.transport.body import joined
from whyserve.serving.web.connection import Connection

_SIGNATURE_BYTES = 2**16  # enough to tell any format by
_MOST_JSON_VALUES = 4 * MOST_IMAGES
_FEW_JSON_VALUES = 2**16


def open_upload(request: Request) -> tuple[Connection, Upload[Scan]]:
    reader = RequestReader(request.headers.get("content-type", ""), request.query_params.multi_items())
    connection, upload = upload_with(request, reader.parse)
    return connection, upload._replace(body=upload.body._replace(collect=reader.collect))


def upload_with(
    request: Request, parse: Callable[[bytes, int], tuple[Content, Mapping[str, Any]]]
) -> tuple[Connection, Upload[Content]]:
    connection = Connection(request)
    return connection, Upload(current_request.get().ids[0], request.scope["reservation"], connection.body(), parse)


def json_of(text: bytes, memory: float, example: str, most_values: int | None = None) -> Any:
    """Each value becomes an object of up to a hundred bytes, and a text may grow to four bytes a letter."""
    values = sum(map(text.count, (b",", b"[", b"{")))
    if most_values and values > most_values:
        raise MalformedInputError(f"The JSON has over {most_values:,} values. Send {example}, with its options.")
    require_memory((5 if text.isascii() else 14) * len(text) + 100 * values, memory)
    # The parser holds the interpreter until it ends, unless it calls back into Python. Other threads run at such calls.
    hooks: Any = {"parse_float": lambda digits: float(digits), "parse_int": lambda digits: int(digits)}
    try:
        return json.loads(text, **hooks if values > _FEW_JSON_VALUES else {})
    except (ValueError, RecursionError):
        raise MalformedInputError(f"The body is not valid JSON. Send {example}.") from None


class RequestReader:
    """First `collect`, then `parse`. An image's own bytes outrank the content type, which clients often get wrong."""

    def __init__(self, content_type: str, query: Iterable[tuple[str, str]]) -> None:
        media_type, self._parameters = parse_options_header(content_type)
        self._media_type, self._query = media_type.lower(), query
        self._form: Form | None = None

    async def collect(self, pieces: AsyncIterator[bytes]) -> bytes:
        """The body; or nothing, if it is a form, which is kept in its parts."""
        if self._media_type != b"multipart/form-data":
            return await joined(pieces)
        start = b""
        async for piece in pieces:
            if len(start := start + piece) >= _SIGNATURE_BYTES:
                break

        async def whole() -> AsyncIterator[bytes]:
            yield start
            async for piece in pieces:
                yield piece

        if _is_file(start):
            return await joined(whole())
        with closing(form := Form(self._parameters.get(b"boundary", b""))):
            async for piece in whole():
                await asyncio.to_thread(form.write, piece)  # The parser goes byte by byte through some contents.
        self._form = form
        return b""

    def parse(self, body: bytes, memory: float) -> tuple[Scan, dict[str, Any]]:
        image: Scan = body
        fields: list[tuple[str, Any]] = []
        if self._form:
            (image, fields), self._form = self._form.contents(), None
        elif not _is_file(body) and (self._media_type.endswith(b"json") or re.match(rb'\s*\{\s*"', body)):
            image, fields = _json(json_of(body, memory, '{"image": "<base64>"}', _MOST_JSON_VALUES))
        options: dict[str, Any] = {}
        for name, value in [*self._query, *fields]:
            if name in options and options[name] != value:
                raise BadOptionError(
                    f"The option {quoted(name)} is given twice. Give it once; join a list with commas."
                )
            options[name] = value
        return image, options


def _is_file(start: bytes) -> bool:
    """An empty body counts as an empty file."""
    return not start or is_scan_file(start)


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
