"""The ledger, the least rates and large work. Time is simulated."""

import asyncio
import contextlib
import threading

import pytest

from whyserve.core.errors import BusyError, MalformedInputError, NeedsMemoryError, require_memory
from whyserve.core.settings import Settings
from whyserve.serving.gateway import memory
from whyserve.serving.gateway.admission import Admission, Budget
from whyserve.serving.gateway.workers import LargeTaskPool
from whyserve.serving.transport.body import Body

MIB = 2**20


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Its clock jumps to the next timer instead of waiting for it."""

    def __init__(self):
        self._now = 0.0
        super().__init__()
        select = self._selector.select

        def jump(timeout):
            self._now += timeout or 0
            return select(0)

        self._selector.select = jump

    def time(self):
        return self._now


def simulated(main):
    with asyncio.Runner(loop_factory=SimulatedLoop) as runner:
        return runner.run(main)


async def send(pool, pieces, caller="a"):
    """Each piece is (seconds before it, bytes). Returns the size that arrived, or the error's type and time."""

    async def stream():
        for pause, size in pieces:
            await asyncio.sleep(pause)
            yield bytes(size)

    settings = Settings(gateway_queue=1)
    try:
        with pool.reservation(caller) as reservation:
            async with Admission("predict", settings, Budget(settings)).admit(Body(stream()), reservation) as body:
                return len(body[0])
    except (BusyError, MalformedInputError) as error:
        return type(error), round(asyncio.get_running_loop().time())


def test_a_slow_steady_upload_finishes_and_a_fast_start_buys_no_trickle():
    pool = memory.MemoryPool(256 * MIB, 8192)
    assert simulated(send(pool, [(1, 9000)] * 2000)) == 18_000_000
    assert simulated(send(pool, [(0, 60 * MIB), *[(0.7, 1)] * 2000])) == (MalformedInputError, 30)


def test_laggards_lose_their_bytes_to_a_newcomer_and_steady_uploads_do_not():
    async def main(rest):
        pool = memory.MemoryPool(128 * MIB, 8192)
        earlier = [asyncio.create_task(send(pool, [(0, 40 * MIB), *rest])) for _ in range(2)]
        return await send(pool, [(5, 40 * MIB)]), await send(pool, [(0, MIB)]), await asyncio.gather(*earlier)

    large, small, earlier = simulated(main([(0.7, 1)] * 99))
    assert (large, small, sorted(time for _, time in earlier)) == (40 * MIB, MIB, [5, 30])
    assert simulated(main([(1, 9000)] * 10)) == ((BusyError, 5), MIB, [40 * MIB + 90_000] * 2)


def test_one_caller_cannot_take_all_the_bytes():
    pool = memory.MemoryPool(1024 * MIB, 1)
    with contextlib.ExitStack() as stack:
        with pytest.raises(NeedsMemoryError):
            stack.enter_context(pool.reservation("a")).charge(body=800 * MIB)
        for caller, size in (("a", 32 * MIB), ("b", 32 * MIB), ("a", MIB), ("c", MIB)):
            count = 0
            with contextlib.suppress(BusyError):
                while count < 100:
                    stack.enter_context(pool.reservation(caller)).charge(body=size)
                    count += 1
            assert count > 3
    with pool.reservation("a") as reservation:
        reservation.charge(body=768 * MIB)


def test_large_work_keeps_within_its_memory_even_when_its_caller_has_left():
    started, release, running, peaks = threading.Event(), threading.Event(), [], []

    def work():
        running.append(60)
        peaks.append(sum(running))
        started.set()
        release.wait()
        running.pop()

    async def main():
        pool = LargeTaskPool(100, 4)
        first, *others = (asyncio.create_task(pool.run("a", 60, work)) for _ in range(4))
        await asyncio.to_thread(started.wait)
        first.cancel()
        others.pop().cancel()
        assert await pool.run("a", 10, lambda: sum(running)) == 60
        release.set()
        await asyncio.gather(*others)

    asyncio.run(main())
    assert peaks == [60] * 3


def test_one_callers_long_tasks_leave_a_thread_for_another():
    async def main():
        pool, release = LargeTaskPool(100, 4), threading.Event()
        own = [asyncio.create_task(pool.run("a", 1, release.wait, is_long=True)) for _ in range(5)]
        await asyncio.sleep(0)
        try:
            return await asyncio.wait_for(pool.run("b", 1, lambda: "done", is_long=True), 60)
        finally:
            release.set()
            await asyncio.gather(*own)

    assert asyncio.run(main()) == "done"


def test_work_runs_again_with_the_memory_that_it_asks_for():
    admission = Admission("predict", Settings(), Budget(Settings()))

    def needing(size):
        return admission.compute("decode", "a", lambda memory: require_memory(size, memory) or memory, MIB)

    assert asyncio.run(needing(500 * MIB)) == 500 * MIB + 1
    with pytest.raises(NeedsMemoryError, match="5,001 MiB"):
        asyncio.run(needing(5000 * MIB))
