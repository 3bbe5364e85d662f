"""Reading a request's body within a limit."""

import io
import zlib
from collections.abc import AsyncIterable, AsyncIterator, Callable
from typing import NamedTuple

from whyserve.core.errors import MalformedInputError, TooLargeError, UnsupportedEncodingError, quoted

_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "x-gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_INFLATED_PIECE = 2**20


class Body(NamedTuple):
    """A request's body that has not been read yet."""

    pieces: AsyncIterable[bytes]
    declared_size: int = 0
    encoding: str = ""  # its Content-Encoding


async def read_body(body: Body, limit: int, reserve: Callable[[int], None] = lambda size: None) -> bytes:
    """The bytes, refused once they are known to be over the limit. `reserve` hears each new size, and may raise."""
    if body.declared_size > limit:
        raise _too_large(limit)
    encoding, whole = body.encoding.strip().lower(), io.BytesIO()
    async for piece in body.pieces if encoding in ("", "identity") else _inflated(body.pieces, encoding, limit):
        if (size := whole.tell() + len(piece)) > limit:
            raise _too_large(limit)
        reserve(size)
        whole.write(piece)
    return whole.getvalue()  # This makes no copy.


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
        yield stream.flush()
    except zlib.error:
        raise corrupt from None
    if not stream.eof:
        raise corrupt


def _too_large(limit: int) -> TooLargeError:
    return TooLargeError(f"The request body is over the limit of {limit:,} bytes. Send a smaller file.")
