import json
from unittest import mock

import numpy as np
import onnxruntime
import pytest

from tests.processes import invoke
from tests.support import EXAMPLES, assert_same_map
from whyserve.core.errors import ConfigurationError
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


class GpuThatFails:
    """ONNX Runtime on a machine whose GPU it finds, and cannot use."""

    def __init__(self, monkeypatch, when):
        self.when, self.real = when, onnxruntime.InferenceSession
        monkeypatch.setattr("whyserve.model.session._gpu_is_present", lambda: True)
        monkeypatch.setattr(onnxruntime, "InferenceSession", self)

    def __call__(self, model, options, providers, enable_fallback=1):
        session = self.real(model, options, providers=providers[-1:])
        if len(providers) > 1 and self.when == "opening":
            if not enable_fallback:
                raise RuntimeError("CUDA failure 35: CUDA driver version is insufficient for CUDA runtime version")
            print("*************** EP Error ***************")
        elif len(providers) > 1:
            session.get_providers = lambda: ["CUDAExecutionProvider"]
            session.run = session.run_with_iobinding = mock.Mock(
                side_effect=RuntimeError("no kernel image is available")
            )
        return session


@pytest.mark.parametrize("when", ["opening", "running"])
def test_a_gpu_that_does_not_compute_is_left_without_spoiling_the_json(monkeypatch, digits, when):
    GpuThatFails(monkeypatch, when)
    assert json.loads(invoke("predict", EXAMPLES[0], "--model=digits", "--json").stdout)["prediction"]["label"] == "2"
    with pytest.raises(ConfigurationError, match="cannot use a GPU"):
        Graph(digits._bundle.read("head.onnx"), "cuda")
