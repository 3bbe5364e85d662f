import numpy as np

from tests.support import assert_same_map
from whyserve.model.session import Graph


def test_io_binding_gives_a_plain_runs_outputs(tiny):
    graph, rng = Graph(tiny._bundle.read("encoder.onnx")), np.random.default_rng(0)
    for count in (2, 3, 2):
        images = rng.random((count, 3, 33, 33), np.float32)
        np.testing.assert_array_equal(graph.run_buffered(images), graph.run_all(images))


def test_batches_on_cuda_come_in_few_sizes_with_the_same_answers(tiny, monkeypatch):
    graph, sizes = Graph(tiny._bundle.read("encoder.onnx")), set()
    images, run = np.random.default_rng(0).random((20, 3, 33, 33), np.float32), tiny._classifier.encoder.run_all
    expected, graph.device = graph(images), "cuda"
    monkeypatch.setattr(graph, "run_buffered", lambda batch: sizes.add(len(batch)) or run(batch))
    for count in range(1, 21):
        assert_same_map(graph(images[:count]), expected[:count])
    assert sizes == {1, 2, 4, 8, 16, 32}
