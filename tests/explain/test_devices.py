"""Every method, backend and fusion, with tensors that pretend to be on CUDA."""

import numpy as np
import pytest
import torch

import whyserve
from tests.pretended_gpu import pretended_gpu
from tests.support import AS_IT_IS, assert_same_map, bars, channels_last, tiny_recipe
from tests.workflows.importing.networks import SIZE, build
from whyserve.core.options import ExplainOptions
from whyserve.explain.backends import load_backend
from whyserve.explain.backends.base import Backend
from whyserve.explain.engine import explain
from whyserve.explain.fusion.fuse import FUSIONS
from whyserve.explain.planning import offers, resolve
from whyserve.images.decode import decode
from whyserve.images.prepare import prepare
from whyserve.model.session import Graph
from whyserve.workflows.training.pipeline import train

IMAGE = channels_last(bars(2, SIZE).images[1])


def native_resnet(folder):
    recipe = tiny_recipe(encoder="resnet18", size=32, epochs=1, head_steps=2, latents=2, reference_count=2)
    return whyserve.load(train(bars(24, 32), recipe, folder / "resnet", "resnet").folder)


def imported(family):
    return lambda folder: whyserve.from_torch(build(family), size=SIZE, channels=3, labels=["a", "b", "c"], **AS_IT_IS)


MODELS = {"resnet": native_resnet, "densenet": imported("densenet"), "vit": imported("vit"), "swin": imported("swin")}


@pytest.mark.parametrize("name", ["tiny", "spots", "black box", *MODELS])
def test_the_gpu_path_gives_the_cpus_maps(request, tmp_path, name):
    model = MODELS[name](tmp_path) if name in MODELS else request.getfixturevalue(name.replace("black box", "spots"))
    manifest, load = model._bundle.manifest, Backend if name == "black box" else load_backend
    offered, options = offers(manifest), {"samples": 4, "occlusion_window": 16, "occlusion_stride": 16}
    if name == "black box":
        options |= {"methods": "occlusion,lime", "fuse": "occlusion,lime", "concepts": 0}
    elif name == "tiny":
        options |= {"methods": offered.methods, "include": offered.include, "fusion": list(FUSIONS)}
    else:
        options |= {"methods": offered.methods, "include": "none", "fusion": "none"}
    scan, plan = prepare(decode(IMAGE), manifest.input), resolve(ExplainOptions.parse(options), manifest)
    expected = explain(load(model._classifier, "cpu"), scan, plan)
    with pretended_gpu():
        found = explain(load(model._classifier, "cuda"), scan, plan)
    assert found.provenance.device == "cuda"
    pairs = [*zip(found.attributions, expected.attributions, strict=True)]
    pairs += zip(found.concepts.items, expected.concepts.items, strict=True) if expected.concepts else []
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours.values, theirs.values, atol=1e-2 * np.abs(theirs.values).max() + 1e-6)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: x.numpy(),
        lambda x: np.abs(x),
        lambda x: torch.ones(3)[x.long()],
        lambda x: torch.nn.Linear(3, 1)(x),
        lambda x: torch.nn.Linear(3, 1).to("cuda")(x.cpu()),
        lambda x: torch.cat([x * 2, x.cpu()]),
    ],
)
def test_a_device_mistake_fails(mistake):
    with pretended_gpu(), pytest.raises((RuntimeError, TypeError), match=r"same device|cuda:0"):
        mistake(torch.ones(3, device="cuda"))


def test_batches_on_cuda_come_in_few_sizes_with_the_same_answers(tiny, monkeypatch):
    graph, sizes = Graph(tiny._bundle.read("encoder.onnx")), set()
    images, run = np.random.default_rng(0).random((20, 3, 33, 33), np.float32), tiny._classifier.encoder.run_all
    expected, graph.device = graph(images), "cuda"
    monkeypatch.setattr(graph, "run_buffered", lambda batch: sizes.add(len(batch)) or run(batch))
    for count in range(1, 21):
        assert_same_map(graph(images[:count]), expected[:count])
    assert sizes == {1, 2, 4, 8, 16, 32}
