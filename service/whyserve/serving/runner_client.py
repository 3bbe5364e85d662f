"""The gateway's side of the hop to a runner. One transport serves a laptop and a cluster."""

from urllib.parse import unquote, urlsplit

import aiohttp

from whyserve.errors import TimedOutError, UnavailableError
from whyserve.schema.problem import error_from

_CONNECT_SECONDS = 5
_PROBE_SECONDS = 1


class RunnerClient:
    """Opens a connection per call: a kept-alive one would never reach a replica that was added later."""

    def __init__(self, role: str, url: str, timeout: float) -> None:
        self._role = role
        self._timeout = timeout
        connector: aiohttp.BaseConnector
        if url.startswith("file:"):  # BentoML's address for a Unix socket
            connector = aiohttp.UnixConnector(unquote(urlsplit(url).path), force_close=True, limit=0)
            url = "http://localhost"
        else:
            connector = aiohttp.TCPConnector(force_close=True, limit=0)
        self._url = url.rstrip("/")
        limits = aiohttp.ClientTimeout(total=timeout, sock_connect=_CONNECT_SECONDS)
        self._session = aiohttp.ClientSession(connector=connector, timeout=limits)

    async def run(self, job: bytes) -> bytes:
        """The runner's JSON answer, or the error that it raised."""
        try:
            async with self._session.post(f"{self._url}/run", data=job) as response:
                body = await response.read()
        except aiohttp.ClientError:
            raise UnavailableError(f"The {self._role} cannot be reached. Retry shortly.") from None
        except TimeoutError:
            raise TimedOutError(
                f"The {self._role} did not answer within {self._timeout:g} s. Ask for less, or raise WHYSERVE_TIMEOUT."
            ) from None
        if response.status != 200:
            raise error_from(response.status, body)
        return body

    async def is_ready(self) -> bool:
        try:
            async with self._session.get(
                f"{self._url}/readyz", timeout=aiohttp.ClientTimeout(_PROBE_SECONDS)
            ) as response:
                return response.status == 200
        except (aiohttp.ClientError, TimeoutError):
            return False

    async def close(self) -> None:
        await self._session.close()
