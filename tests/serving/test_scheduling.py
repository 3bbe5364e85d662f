import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from whyserve.core.errors import BusyError
from whyserve.serving.scheduling import FairQueue, QueueSlots


def test_a_caller_leaves_places_for_the_next():
    places, held = QueueSlots(256, "test"), []
    with contextlib.ExitStack() as stack:
        for caller in "abc":
            with contextlib.suppress(BusyError):
                while True:
                    stack.enter_context(places.taken(caller))
                    held.append(caller)
    assert [held.count(caller) for caller in "abc"] == [228, 25, 3]
    with places.taken("a"):
        pass


@pytest.mark.parametrize("caller", ["same", "other"])
@pytest.mark.parametrize("served", range(5))
def test_light_work_is_next_however_long_the_heavy_has_waited(caller, served):
    queue = FairQueue()
    for _ in range(8):
        queue.add("heavy", "same", 20)
    for _ in range(served):
        queue.pop()
    queue.add("medium", "same", 4)
    queue.add("light", caller, 0.2)
    assert queue.pop().item == "light"


def test_callers_get_equal_time_whatever_they_queue():
    queue = FairQueue()
    for caller, cost in (("a", 3), ("b", 1)):
        for _ in range(100):
            queue.add(cost, caller, cost)
    served = [queue.pop() for _ in range(40)]
    assert [sum(each.cost for each in served if each.caller == caller) for caller in "ab"] == [30, 30]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.floats(0.5, 10)), min_size=1, max_size=6))
def test_no_stream_of_other_work_starves_an_entry(pattern):
    queue, waited = FairQueue(), 0
    heavy = queue.add("heavy", "a", 10)
    for caller, cost in pattern * 300:
        queue.add("other", caller, cost)
        queue.add("light", "a", 1)
        if (entry := queue.pop()) is heavy:
            break
        waited += entry.cost
    assert entry is heavy
    assert waited <= 3 * (10 + 10 + 10)  # For each caller: its share, a last turn, and what may overtake that.
