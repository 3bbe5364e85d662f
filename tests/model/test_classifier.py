import numpy as np
import pytest
import torch

from whyserve.model.bundle.reading import open_bundle
from whyserve.model.classifier import Classifier
from whyserve.model.session import Graph


def recorded(graph, monkeypatch):
    sizes, run = [], graph.run_all
    monkeypatch.setattr(graph, "run_all", lambda batch: sizes.append(len(batch)) or run(batch))
    return sizes


def test_a_cpu_takes_a_large_batch_in_small_passes_with_each_images_own_answer(spots_folder, monkeypatch):
    classifier = Classifier(open_bundle(spots_folder), "cpu")
    images = np.random.default_rng(0).integers(0, 256, (10, *classifier.bundle.manifest.input.shape), np.uint8)
    alone = [np.concatenate(each) for each in zip(*(classifier.encode(image[None]) for image in images), strict=True)]
    sizes = recorded(classifier.encoder, monkeypatch)
    for found, expected in zip(classifier.encode(images), alone, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    assert sizes == [4, 4, 2]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_graph_with_one_batch_size_keeps_it(tmp_path, monkeypatch):
    module, rows = torch.nn.Linear(3, 2), torch.arange(21.0).reshape(7, 3)
    torch.onnx.export(module, (rows[:5],), tmp_path / "fixed.onnx", dynamo=False)
    sizes = recorded(graph := Graph((tmp_path / "fixed.onnx").read_bytes()), monkeypatch)
    np.testing.assert_allclose(graph.outputs(rows.numpy(), 4)[0], module(rows).detach(), atol=1e-5)
    assert sizes == [5, 5]
