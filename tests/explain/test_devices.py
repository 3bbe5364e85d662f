"""Every method, engine and fusion, with tensors that pretend to be on CUDA."""

import numpy as np
import pytest
import torch

import whyserve
from loadtest import gpu
from tests.decoding import sample_of
from tests.pretended_gpu import pretended_gpu
from tests.support import AS_IT_IS, bars, channels_last, tiny_recipe
from tests.workflows.importing.networks import SIZE, build
from whyserve.core.options import ExplainOptions
from whyserve.explain.engine import explain
from whyserve.explain.fusion import FUSIONS
from whyserve.explain.planning import offers, resolve
from whyserve.model.loading import load_network
from whyserve.model.nets.device import is_out_of_memory
from whyserve.model.network import Network
from whyserve.workflows.training.pipeline import train

IMAGE = channels_last(bars(2, SIZE).images[1])


def native_resnet(folder):
    recipe = tiny_recipe(encoder="resnet18", size=32, epochs=1, head_steps=2, latents=2, reference_count=2)
    return whyserve.load(train(bars(24, 32), recipe, folder / "resnet", "resnet").folder)


def imported(family):
    return lambda folder: whyserve.from_torch(build(family), size=SIZE, channels=3, labels=["a", "b", "c"], **AS_IT_IS)


MODELS = {"resnet": native_resnet, "densenet": imported("densenet"), "vit": imported("vit"), "swin": imported("swin")}


@pytest.mark.parametrize("name", ["tiny", "spots", *MODELS])
def test_the_gpu_path_gives_the_cpus_maps(request, tmp_path, name):
    model = MODELS[name](tmp_path) if name in MODELS else request.getfixturevalue(name)
    bundle = model._bundle
    manifest = bundle.manifest
    offered, options = offers(manifest), {"samples": 4, "occlusion_window": 16, "occlusion_stride": 16}
    if name == "tiny":
        options |= {"methods": offered.methods, "include": offered.include, "fusion": list(FUSIONS)}
    else:
        options |= {"methods": offered.methods, "include": "none", "fusion": "none"}
    scan, plan = sample_of(IMAGE, manifest.input), resolve(ExplainOptions.parse(options), manifest)
    expected = explain(load_network(bundle, "cpu"), scan, plan)
    with pretended_gpu():
        found = explain(load_network(bundle, "cuda"), scan, plan)
    assert found.provenance.device == "cuda"
    engines = {name for names in found.provenance.engines.values() for name in names}
    assert "pytorch" in engines
    assert "onnxruntime" not in engines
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


def test_cudnn_9s_word_for_a_full_memory_is_known():
    assert is_out_of_memory(RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"))
    assert not is_out_of_memory(RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"))


def test_the_gpu_check_passes_right_maps_and_fails_a_wrong_one(spots, monkeypatch):
    def differences():
        with pretended_gpu():
            return gpu.differences(spots._bundle, "cuda", methods="saliency,occlusion", fusion="none")

    assert max(differences().values()) < gpu.TOLERANCE
    right = Network.occluded
    monkeypatch.setattr(
        Network, "occluded", lambda own, *rest: right(own, *rest) * (1 + 0.1 * (own.device.type == "cuda"))
    )
    assert [name for name, error in differences().items() if error > gpu.TOLERANCE] == ["occlusion"]
