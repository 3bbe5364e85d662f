"""The bytes that requests hold while they arrive, wait and are answered, and the least rate at which they must move."""

import asyncio
import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from whyserve.core.errors import BusyError, NeedsMemoryError
from whyserve.serving.observability import metrics

GRACE_SECONDS = 30.0  # A transfer may fall this far behind the least rate. Speed earns no more credit than that.
# One that is this late at so many checks in a row is ended as soon as another request needs its bytes. Checks are
# counted, one a second, so that a pause of the gateway's own is not held against a client.
_LATE_SECONDS, _LAGGING_CHECKS = 1.5, 3
_SMALL_BYTES = 16 * 2**20


class MemoryPool:
    """Large requests leave room for small ones, and each caller for the others."""

    def __init__(self, capacity: int, least_rate: float) -> None:
        self.capacity, self.least_rate = capacity, least_rate
        self._reservations: set[Reservation] = set()
        self._held: Counter[str] = Counter()
        self._total = 0

    @contextmanager
    def reservation(self, caller: str) -> Iterator["Reservation"]:
        self._reservations.add(reservation := Reservation(self, caller))
        try:
            yield reservation
        finally:
            self.book(reservation, 0)
            self._reservations.remove(reservation)

    def make_room(self, reservation: "Reservation", size: int) -> None:
        whole, own = (share * self.capacity for share in ((1, 15 / 16) if size <= _SMALL_BYTES else (7 / 8, 3 / 4)))
        if size > own:
            raise NeedsMemoryError(size)
        growth = size - reservation.size
        while (is_own := self._held[reservation.caller] + growth > own) or self._total + growth > whole:
            others = (each for each in self._reservations if each is not reservation and each.size and each.is_lagging)
            if not (laggards := [each for each in others if not is_own or each.caller == reservation.caller]):
                raise BusyError("The gateway's memory is taken by other uploads and answers. Retry shortly.")
            max(laggards, key=lambda each: each.size).end()

    def book(self, reservation: "Reservation", size: int) -> None:
        growth, reservation.size = size - reservation.size, size
        self._total += growth
        self._held[reservation.caller] += growth
        if not self._held[reservation.caller]:
            del self._held[reservation.caller]
        if growth:
            metrics.MEMORY.labels("gateway", "held").set(self._total)


class Reservation:
    """One request's, from its first byte to the last of its answer."""

    def __init__(self, pool: MemoryPool, caller: str) -> None:
        self._pool, self.caller, self.size = pool, caller, 0
        self._parts: dict[str, int] = {}
        self._deadline: asyncio.Timeout | None = None
        self._late_checks = 0
        self.abandoned = threading.Event()  # set when the request ends, which stops its threads
        self.was_displaced = self.was_too_slow = False

    def charge(self, **parts: int) -> None:
        """Each part takes the place of an earlier one of its name. Raises where they do not fit."""
        if (size := sum((self._parts | parts).values())) > self.size:
            self._pool.make_room(self, size)
        self._parts |= parts
        self._pool.book(self, size)

    def settle(self, answer: int) -> None:
        """Nothing is left but an answer of this size."""
        self._parts = {"answer": answer}
        self._pool.book(self, answer)

    @asynccontextmanager
    async def transfer(self, direction: str) -> AsyncIterator[Callable[[int], None]]:
        """The block reports the bytes that have moved. It ends with TimeoutError if they are too few."""
        loop = asyncio.get_running_loop()

        def moved(size: int) -> None:
            if self._deadline and not deadline.expired():
                earned = (deadline.when() or 0) + size / self._pool.least_rate
                deadline.reschedule(min(earned, loop.time() + GRACE_SECONDS))

        def check() -> None:
            is_late = (deadline.when() or 0) - loop.time() < GRACE_SECONDS - _LATE_SECONDS
            self._late_checks = self._late_checks + 1 if is_late else 0
            timers[:] = [loop.call_later(1, check)]

        timers = [loop.call_later(1, check)]
        try:
            async with asyncio.timeout(GRACE_SECONDS) as deadline:
                self._deadline = deadline
                yield moved
        except TimeoutError:
            self.was_too_slow = True
            metrics.SLOW_CLIENTS.labels("gateway", direction).inc()
            raise
        finally:
            timers.pop().cancel()
            self._deadline, self._late_checks = None, 0

    @property
    def is_lagging(self) -> bool:
        return self._deadline is not None and not self._deadline.expired() and self._late_checks >= _LAGGING_CHECKS

    def end(self) -> None:
        """End its transfer. Its bytes are free before any other work can start."""
        assert self._deadline
        self._deadline.reschedule(0)
        self._deadline, self.was_displaced = None, True
        self._pool.book(self, 0)
