import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from whyserve.explain.crew import in_order


def test_results_keep_their_order_and_other_threads_their_cores():
    def slower_when_earlier(number):
        time.sleep((9 - number) / 500)
        return number, torch.get_num_threads()

    threads = torch.get_num_threads()
    assert list(in_order(slower_when_earlier, range(9), 3)) == [(number, max(1, threads // 3)) for number in range(9)]
    with ThreadPoolExecutor(1) as pool:
        assert torch.get_num_threads() == pool.submit(torch.get_num_threads).result() == threads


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
