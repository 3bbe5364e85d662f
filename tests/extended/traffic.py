"""Bounded load on a loopback server, with every answer checked."""

import asyncio
import contextlib
import socket
import threading
import time
from collections import Counter
from functools import cache

import aiohttp
import numpy as np

from loadtest.answers import fault_in, read_cases
from tests.processes import PATIENCE
from tests.support import ROOT

CHEAP = {"methods": "saliency", "fuse": "saliency,image", "include": "none", "latents": "0"}
MOST_REQUESTS = 50_000


@cache
def cases():
    return read_cases("digits", ROOT / "examples")


def stalled(server, path, sent, declared):
    """A connection that has sent this much of a request, and does no more."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(("127.0.0.1", server.port))
    head = f"POST {path} HTTP/1.1\r\nHost: a\r\nAuthorization: {server.http.headers.get('authorization')}\r\n"
    connection.sendall(f"{head}Content-Length: {declared}\r\n\r\n".encode() + sent)
    return connection


class Traffic:
    """`kind(number)` gives each request's route: /predict, /explain, a probe, or "bad" for a corrupt image."""

    def __init__(self, server, kind=lambda number: "/predict"):
        self._url, self._kind, self._cases = server.url, kind, cases()
        self._headers = {name: value for name, value in server.http.headers.items() if name == "authorization"}
        self.outcomes, self.seconds = Counter(), []

    def closed(self, clients, count, going=lambda: True):
        """Each client sends its next request when it has its answer."""
        numbers = iter(range(count))

        async def client(session):
            while going() and (number := next(numbers, None)) is not None:
                await self._ask(session, number)

        return self._run(lambda session: [client(session) for _ in range(clients)])

    def open(self, rate, seconds):
        """Requests leave on schedule, whatever became of the earlier ones."""

        async def later(session, number):
            await asyncio.sleep(number / rate)
            await self._ask(session, number)

        return self._run(lambda session: [later(session, n) for n in range(min(MOST_REQUESTS, int(rate * seconds)))])

    @contextlib.contextmanager
    def meanwhile(self, clients):
        stop = threading.Event()
        thread = threading.Thread(target=self.closed, args=(clients, MOST_REQUESTS, lambda: not stop.is_set()))
        thread.start()
        try:
            yield self
        finally:
            stop.set()
            thread.join()

    @property
    def median(self):
        return float(np.median(self.seconds))

    def _run(self, tasks):
        async def main():
            connector, timeout = aiohttp.TCPConnector(limit=800), aiohttp.ClientTimeout(PATIENCE)
            async with aiohttp.ClientSession(self._url, connector=connector, timeout=timeout) as session:
                await asyncio.gather(*tasks(session))

        started = time.perf_counter()
        asyncio.run(main())
        self.rate = self.outcomes.total() / (time.perf_counter() - started)
        return self

    async def _ask(self, session, number):
        route, case, started = self._kind(number), self._cases[number % 3], time.perf_counter()
        options = {"model": "digits", **(CHEAP if route == "/explain" else {})}
        if route in ("/predict", "/explain", "bad"):
            path, image = ("/predict", case.image[:99]) if route == "bad" else (route, case.image)
            request = session.post(path, params=options, data=image, headers=self._headers)
        else:
            request = session.get(route)
        try:
            async with request as response:
                body, outcome = await response.read(), response.status
        except (aiohttp.ClientError, TimeoutError) as error:
            self.outcomes[type(error).__name__] += 1
            return
        self.seconds.append(time.perf_counter() - started)
        if outcome == 429 and "Retry-After" not in response.headers:
            outcome = "429 without Retry-After"
        elif outcome == 200 and route in ("/predict", "/explain"):
            outcome = fault_in(route, case, body) or 200
        self.outcomes[outcome] += 1
