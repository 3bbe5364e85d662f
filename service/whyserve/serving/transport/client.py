"""The gateway's side of the hop to a runner. One transport serves a laptop and a cluster."""

import asyncio
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import unquote, urlsplit

import aiohttp
from tenacity import AsyncRetrying

from whyserve.core.errors import TimedOutError, UnavailableError
from whyserve.core.problem import error_from
from whyserve.core.retrying import retrying
from whyserve.core.stream import is_interim
from whyserve.serving.observability import metrics
from whyserve.serving.transport.lines import ACCEPTED, Lines
from whyserve.serving.transport.wire import LoadedVersions

# A runner sends its status line as soon as it has a job. BentoML's supervisor keeps a dead worker's socket
# open, so silence is the only sign of one. After a silence, later callers are not kept waiting as long.
_STATUS_SECONDS, _STATUS_SECONDS_WHEN_LOST = 1.5, 0.4
_MOST_SILENCES = 2
_TICK_SECONDS = 0.1
# A refusal costs next to nothing, and behind a balancer each try may reach another replica. The pauses are random,
# or two calls could take turns at a round robin so that one of them always meets the dead replica.
_MOST_TRIES, _PAUSE_SECONDS = 20, 0.02
_PROBE_SECONDS = 1


@asynccontextmanager
async def _while_awake(seconds: float) -> AsyncIterator[asyncio.Timeout]:
    """A timeout that counts ticks. Copying a huge image can pause this process, which is not the runner's silence."""
    loop = asyncio.get_running_loop()

    def tick(left: int) -> None:
        if left:
            timers[:] = [loop.call_later(_TICK_SECONDS, tick, left - 1)]
        else:
            scope.reschedule(0)

    timers: list[asyncio.TimerHandle] = []
    async with asyncio.timeout(None) as scope:
        tick(round(seconds / _TICK_SECONDS))
        try:
            yield scope
        finally:
            timers.pop().cancel()


class RunnerClient:
    """Opens a connection per call: a kept-alive one would never reach a replica that was added later."""

    def __init__(self, role: str, url: str, timeout: float, longest_silence: float | None = None) -> None:
        self._role = role
        self._timeout = timeout
        self._is_lost = False
        connector: aiohttp.BaseConnector
        if url.startswith("file:"):  # BentoML's address for a Unix socket
            connector = aiohttp.UnixConnector(unquote(urlsplit(url).path), force_close=True, limit=0)
            url = "http://localhost"
        else:
            connector = aiohttp.TCPConnector(force_close=True, limit=0)
        self._url = url.rstrip("/")
        limits = aiohttp.ClientTimeout(total=timeout, sock_read=longest_silence, ceil_threshold=float("inf"))
        self._session = aiohttp.ClientSession(connector=connector, timeout=limits, cookie_jar=aiohttp.DummyCookieJar())

    async def run(self, jobs: bytes) -> Lines:
        """The runner's lines. Closing the generator closes the connection, which stops the work."""
        try:
            async with await self._start(jobs) as response:
                if response.status != 200:
                    raise error_from(response.status, await response.read())
                yield ACCEPTED
                pieces: list[bytes] = []
                line = ACCEPTED
                async for data in response.content.iter_any():
                    *ends, rest = data.split(b"\n")
                    for end in ends:
                        line, pieces = b"".join([*pieces, end]), []
                        yield line
                    pieces.append(rest)
                if not line or is_interim(line):
                    raise aiohttp.ClientPayloadError
        except aiohttp.ClientError:
            raise UnavailableError(f"The {self._role} was lost during the request. Retry shortly.") from None
        except TimeoutError:
            raise TimedOutError(
                f"The {self._role} did not answer within {self._timeout:g} s. Ask for less, or raise WHYSERVE_TIMEOUT."
            ) from None

    async def _start(self, jobs: bytes) -> aiohttp.ClientResponse:
        """A job changes nothing, so one that no replica has taken is safe to send again."""
        silences, lost = 0, UnavailableError(f"The {self._role} cannot be reached. Retry shortly.")

        async def post() -> aiohttp.ClientResponse:
            nonlocal silences
            try:
                async with _while_awake(_STATUS_SECONDS_WHEN_LOST if self._is_lost else _STATUS_SECONDS) as patience:
                    return await self._session.post(f"{self._url}/run", data=jobs, allow_redirects=False)
            except TimeoutError:
                if not patience.expired():
                    raise
                if (silences := silences + 1) < _MOST_SILENCES:
                    raise aiohttp.ClientConnectionError from None
                self._is_lost = True
                raise lost from None

        pauses = [random.uniform(0, _PAUSE_SECONDS) for _ in range(_MOST_TRIES - 1)]
        count = metrics.RETRIES.labels(self._role).inc
        try:
            response: aiohttp.ClientResponse = await retrying(
                AsyncRetrying, aiohttp.ClientError, pauses, before_sleep=lambda _: count()
            )(post)
        except aiohttp.ClientError:
            raise lost from None
        self._is_lost = False
        return response

    async def is_ready(self, patience: float = _PROBE_SECONDS) -> bool:
        return await self._get("/readyz", patience) is not None

    async def metrics(self, patience: float) -> bytes | None:
        return await self._get("/metrics", patience)

    async def loaded_versions(self, keep: list[str]) -> LoadedVersions | None:
        """The versions that one replica has loaded, or None if no replica answers."""
        body = await self._get(f"/versions?keep={','.join(keep)}", _STATUS_SECONDS)
        return None if body is None else LoadedVersions.model_validate_json(body)

    async def _get(self, path: str, patience: float) -> bytes | None:
        try:
            async with self._session.get(self._url + path, timeout=aiohttp.ClientTimeout(patience)) as response:
                return await response.read() if response.status == 200 else None
        except (aiohttp.ClientError, TimeoutError):
            return None

    async def close(self) -> None:
        await self._session.close()
