"""Reading a request's body within a limit."""

import asyncio
from collections.abc import AsyncIterable, Callable
from typing import NamedTuple

from whyserve.errors import MalformedInputError, TooLargeError

_STALL_SECONDS = 30


class Body(NamedTuple):
    """One that has yet to arrive."""

    pieces: AsyncIterable[bytes]
    declared_size: int = 0


async def read_body(body: Body, limit: int, reserve: Callable[[int], None] = lambda size: None) -> bytes:
    """The bytes, refused once they are known to be over the limit. `reserve` hears of each piece, and may raise."""
    if body.declared_size > limit:
        raise _too_large(limit)
    loop, pieces, size = asyncio.get_running_loop(), [], 0
    try:
        async with asyncio.timeout(_STALL_SECONDS) as stall:
            async for piece in body.pieces:
                if (size := size + len(piece)) > limit:
                    raise _too_large(limit)
                reserve(len(piece))
                pieces.append(piece)
                stall.reschedule(loop.time() + _STALL_SECONDS)
        return b"".join(pieces)
    except TimeoutError:
        raise MalformedInputError(f"The upload stalled for {_STALL_SECONDS} s. Send the whole body again.") from None


def _too_large(limit: int) -> TooLargeError:
    return TooLargeError(f"The request body is over the limit of {limit:,} bytes. Send a smaller file.")
