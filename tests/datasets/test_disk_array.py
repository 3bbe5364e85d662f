import numpy as np
import pytest

from whyserve.datasets.disk_array import DiskArray


@pytest.mark.parametrize("index", [3, -1, np.s_[2:9:3], [5, 0, 5], np.arange(10) % 3 == 0, ([1, 2], None), np.s_[:0]])
def test_it_and_its_subsets_read_as_numpy_does(tmp_path, index):
    blocks = np.random.default_rng(0).random((40, 4, 5)).astype(np.float16)
    places, rows = np.random.default_rng(1).integers(40, size=(20, 3)), np.arange(20)[::-2]
    blocks.tofile(tmp_path / "blocks")
    with (tmp_path / "blocks").open("rb") as file:
        subset = DiskArray(file, (4, 5), np.float16, places).subset(rows)
        np.testing.assert_array_equal(subset[index], blocks[places][rows][index], strict=True)
        assert subset.shape == np.asarray(subset).shape == np.array(list(subset)).shape == (10, 3, 4, 5)
