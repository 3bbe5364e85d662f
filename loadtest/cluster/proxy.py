"""What stands in for a Service."""

import asyncio
import contextlib
import itertools
import threading
from collections.abc import Iterator

Address = tuple[str, int]


@contextlib.contextmanager
def round_robin(backends: list[Address]) -> Iterator[str]:
    """A TCP proxy over a list that may change. It checks no health: a dead backend keeps its turns."""
    turns = itertools.count()

    async def pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            if current := list(backends):
                far_reader, far_writer = await asyncio.open_connection(*current[next(turns) % len(current)])
                await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", 0))
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
