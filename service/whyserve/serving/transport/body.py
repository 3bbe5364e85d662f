"""Reading a request's body within a limit."""

import asyncio
import io
import zlib
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from typing import NamedTuple

from whyserve.core.errors import MalformedInputError, TooLargeError, UnsupportedEncodingError, quoted

_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "x-gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_INFLATED_PIECE = 2**20


async def joined(pieces: AsyncIterable[bytes]) -> bytes:
    whole = io.BytesIO()
    async for piece in pieces:
        whole.write(piece)
    return whole.getvalue()  # This makes no copy.


class Body(NamedTuple):
    """A request's body that has not been read yet."""

    pieces: AsyncIterable[bytes]
    declared_size: int = 0
    encoding: str = ""  # its Content-Encoding
    collect: Callable[[AsyncIterator[bytes]], Awaitable[bytes]] = joined  # takes the pieces once they are inflated


async def read_body(body: Body, limit: int, reserve: Callable[[int], None] = lambda size: None) -> bytes:
    """The bytes, refused once they are known to be over the limit. `reserve` hears each new size, and may raise."""
    if body.declared_size > limit:
        raise _too_large(limit)

    async def counted() -> AsyncIterator[bytes]:
        encoding, size = body.encoding.strip().lower(), 0
        async for piece in body.pieces if encoding in ("", "identity") else _inflated(body.pieces, encoding, limit):
            if (size := size + len(piece)) > limit:
                raise _too_large(limit)
            reserve(size)
            yield piece

    return await body.collect(counted())


async def _inflated(pieces: AsyncIterable[bytes], encoding: str, limit: int) -> AsyncIterator[bytes]:
    if encoding not in _WINDOW_BITS:
        raise UnsupportedEncodingError(
            f"The Content-Encoding {quoted(encoding, 20)} is not read. Use gzip or deflate, or none."
        )
    corrupt = MalformedInputError(
        f"The body is not whole {encoding} data, as its Content-Encoding says. Send it again."
    )
    stream, received = zlib.decompressobj(_WINDOW_BITS[encoding]), 0
    try:
        async for piece in pieces:
            if (received := received + len(piece)) > limit:
                raise _too_large(limit)
            while piece:
                if stream.eof:  # A gzip file may have several members.
                    stream = zlib.decompressobj(_WINDOW_BITS[encoding])
                yield stream.decompress(piece, _INFLATED_PIECE)
                piece = stream.unused_data if stream.eof else stream.unconsumed_tail
                await asyncio.sleep(0)  # One piece may inflate a thousandfold, and others must not wait for that.
        yield stream.flush()
    except zlib.error:
        raise corrupt from None
    if not stream.eof:
        raise corrupt


def _too_large(limit: int) -> TooLargeError:
    return TooLargeError(
        f"The request body is over the limit of {limit:,} bytes. "
        "Raise WHYSERVE_MAX_BODY_BYTES, and WHYSERVE_MEMORY_BYTES with it."
    )
