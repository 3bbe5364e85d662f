"""Sharing a queue among callers: who may join it, and who goes next."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from whyserve.core.errors import BusyError

Item = TypeVar("Item")

_HELD_PER_FREE_PLACE = 8
_LIGHTER = 4  # Work may overtake what costs this many times as much.


class QueueSlots:
    """A caller must leave a place free for every eight that it holds, so another always finds one."""

    def __init__(self, count: int, owner: str) -> None:
        self._free, self._owner = count, owner
        self._held: Counter[str] = Counter()

    @contextmanager
    def taken(self, caller: str) -> Iterator[None]:
        if self._held[caller] >= _HELD_PER_FREE_PLACE * self._free:
            raise BusyError(f"The {self._owner}'s queue is full. Retry shortly.")
        self._free -= 1
        self._held[caller] += 1
        try:
            yield
        finally:
            self._free += 1
            self._held -= Counter([caller])


@dataclass(eq=False)
class QueueEntry(Generic[Item]):
    item: Item
    caller: str
    cost: float
    overtaken: float = 0  # by work of this cost in all

    @property
    def may_wait(self) -> bool:
        return self.overtaken < self.cost


class FairQueue(Generic[Item]):
    """The turn is that of the least served caller's oldest entry (start-time fair queuing; Goyal et al. 1996).

    Much lighter work goes before it, until that has cost as much as the entry itself. So nothing starves.
    """

    def __init__(self) -> None:
        self._entries: list[QueueEntry[Item]] = []
        self._served: dict[str, float] = {}  # for the callers that are ahead of the clock
        self._clock = 0.0

    def add(self, item: Item, caller: str, cost: float) -> QueueEntry[Item]:
        self._entries.append(entry := QueueEntry(item, caller, cost))
        return entry

    def discard(self, entry: QueueEntry[Item]) -> bool:
        if is_waiting := entry in self._entries:
            self._entries.remove(entry)
        return is_waiting

    def peek(self) -> QueueEntry[Item] | None:
        return self._turns()[-1] if self._entries else None

    def pop(self) -> QueueEntry[Item]:
        *passed, chosen = turns = self._turns()
        oldest = next(each for each in self._entries if each.caller == chosen.caller)
        for entry in {*passed, oldest}:
            entry.overtaken += chosen.cost
        self._clock = self._start(turns[0])
        self._served[chosen.caller] = self._start(chosen) + chosen.cost
        self._entries.remove(chosen)
        if not self._entries:  # Only the last caller is remembered, for its work is still running.
            self._clock = max([self._clock, *(end for each, end in self._served.items() if each != chosen.caller)])
        self._served = {caller: end for caller, end in self._served.items() if end > self._clock}
        return chosen

    def _start(self, entry: QueueEntry[Item]) -> float:
        return self._served.get(entry.caller, self._clock)

    def _turns(self) -> list[QueueEntry[Item]]:
        """The entry whose turn it is, the one that may overtake it, and so on."""
        oldest = {each.caller: each for each in reversed(self._entries)}
        # Once a caller's oldest entry has waited enough, its later ones stay behind that.
        candidates = [each for each in self._entries if each is oldest[each.caller] or oldest[each.caller].may_wait]
        turns = []
        while candidates:
            turns.append(turn := min(candidates, key=self._start))
            candidates = [each for each in candidates if turn.may_wait and _LIGHTER * each.cost <= turn.cost]
        return turns
