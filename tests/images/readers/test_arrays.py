import gc
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from whyserve.images.readers.arrays import ArrayReader, as_npy
from whyserve.images.readers.base import ReadOptions


@pytest.fixture
def threads_switch_in_collections():
    thresholds = gc.get_threshold()
    gc.callbacks.append(lambda *_: time.sleep(1e-4))
    gc.set_threshold(5, 10**9, 10**9)
    yield
    gc.set_threshold(*thresholds)
    gc.callbacks.pop()


def test_files_that_arrive_together_are_not_called_corrupt(threads_switch_in_collections):
    def read(level):
        (image,) = ArrayReader(as_npy(np.full((8, 8), level, np.uint8)), ReadOptions()).images([0])
        return image.values.max()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(read, range(200))) == list(range(200))
