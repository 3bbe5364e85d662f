import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from whyserve.model.engines.worker_pool import in_order


@pytest.fixture
def seven_threads():
    """Whatever the machine has. With one thread, a worker's share and the whole would be the same number."""
    before = torch.get_num_threads()
    torch.set_num_threads(7)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("seven_threads")
def test_results_keep_their_order_workers_share_the_cores_and_other_threads_keep_theirs():
    def slower_when_earlier(number):
        time.sleep((9 - number) / 500)
        return number, torch.get_num_threads()

    assert list(in_order(slower_when_earlier, range(9), 3)) == [(number, 2) for number in range(9)]
    with ThreadPoolExecutor(1) as pool:
        assert torch.get_num_threads() == pool.submit(torch.get_num_threads).result() == 7


def test_after_a_failure_little_was_started_and_nothing_runs_on():
    started, ended = [], []

    def work(number):
        started.append(number)
        time.sleep(0.02 * number)
        ended.append(number)
        return 1 / number

    with pytest.raises(ZeroDivisionError):
        list(in_order(work, range(100), 2))
    assert sorted(started) == sorted(ended)
    assert len(started) <= 4
