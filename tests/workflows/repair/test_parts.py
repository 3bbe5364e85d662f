"""The pieces of a repair that a whole run does not pin down."""

import shutil
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import whyserve
from tests.processes import invoke
from tests.support import AS_IT_IS, spotted
from whyserve.core.results import ModelId
from whyserve.datasets.model_split import as_split_for, as_split_for_repair
from whyserve.model.bundle.manifest import ENCODER, HEAD, Latent
from whyserve.model.bundle.reading import open_bundle
from whyserve.workflows.concepts.fitter import ConceptFitter
from whyserve.workflows.repair.lifted import TunableLifted
from whyserve.workflows.repair.names import surviving_concepts, surviving_latents
from whyserve.workflows.repair.proof import Change, Proof


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.token = nn.Conv2d(1, 8, 4, 4), nn.Parameter(torch.randn(1, 1, 8))
        self.blocks = nn.Sequential(*(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True) for _ in range(2)))
        self.last = nn.Linear(8, 1)

    def forward(self, images):
        tokens = self.patches(images).flatten(2).transpose(1, 2)
        return self.last(self.blocks(torch.cat([self.token.expand(images.shape[0], -1, -1), tokens], 1))[:, 0])


@pytest.mark.parametrize("affordable", [1.5e4, 1e9])
def test_a_graph_with_new_weights_gives_in_onnx_runtime_what_its_stages_give(affordable, tmp_path):
    torch.manual_seed(0)
    options = {"size": 16, "channels": 1, "labels": ["a", "b"], "task": "single_label", "out": tmp_path / "model"}
    parent, images = whyserve.from_torch(Attending().eval(), **options, **AS_IT_IS), torch.rand(3, 1, 16, 16)
    network = TunableLifted(open_bundle(tmp_path / "model"), images[:2], affordable)
    head, deep = network.stages
    assert deep.name == ("all layers" if affordable > 1e6 else "the last layers")
    assert head.multiply_adds < deep.multiply_adds <= affordable
    for weights in deep.weights:
        weights += 0.1 * torch.randn(weights.shape)
    values = images.numpy()
    for name in (ENCODER, HEAD):
        session = onnxruntime.InferenceSession(network.graphs()[name], providers=["CPUExecutionProvider"])
        (values,) = session.run(None, {session.get_inputs()[0].name: values})
    np.testing.assert_allclose(deep.logits(network.at_cuts(images)[1]), values, atol=1e-4)
    assert np.abs(values - parent.head(parent.encoder(images)).detach().numpy()).max() > 0.01


def test_a_name_follows_its_concept_to_another_index(spots_folder, tmp_path):
    shutil.copytree(spots_folder, tmp_path / "named")
    invoke("name-concepts", tmp_path / "named", "0=first", "1=second")
    parent, data = open_bundle(tmp_path / "named"), spotted(60)
    fitter = ConceptFitter(parent, data, "cpu")
    fitter.keep()
    old = fitter._stored.dictionary
    order, bias = [1, 0, *range(2, len(old.bias))], old.bias.clone()
    bias[1] = -1e9  # The second concept is gone.
    fitter._stored = fitter._stored._replace(
        dictionary=old._replace(projection=old.projection[order], bias=bias[order])
    )
    manifest, files = fitter.contents()
    unnamed = manifest.concepts.model_copy(update={"items": open_bundle(spots_folder).manifest.concepts.items})
    child = replace(parent.in_memory(), manifest=manifest.model_copy(update={"concepts": unnamed}), files=files)
    assert [each.name for each in surviving_concepts(parent, child, data.images)][:3] == [None, "first", None]


def test_a_latent_keeps_its_name_only_while_it_follows_the_same_thing():
    before, named = np.random.default_rng(0).normal(size=(50, 2)), Latent(mean=0, std=1, collapsed=False, name="size")
    kept = surviving_latents((named,) * 2, (named,) * 2, before, before[:, [0, 0]] * 3)
    assert [each.name for each in kept] == ["size", None]


@pytest.mark.parametrize(
    ("effect", "fair", "is_worse"),
    [
        ((0.5, 0.02), (0.7, 0.85), False),
        ((0.15, 0.02), (0.85, 0.84), False),
        ((0.5, 0.02), (0.85, 0.8), True),
        ((0.9, 0.0), (0.5, 0.52), True),
        ((0.2, 0.3), (0.7, 0.75), True),
        ((0.02, 0.01), (0.85, 0.84), True),
    ],
)
def test_a_little_accuracy_may_go_only_for_a_shortcut(effect, fair, is_worse):
    effect, fair = (Change(name="", before=before, after=after, interval=(0, 0)) for before, after in (effect, fair))
    proof = Proof(trained="", images=1, patients=1, effects=[effect], fair_accuracy=fair, accuracy=fair, chance=0.5)
    assert bool(proof.failure) == is_worse


def test_a_missing_validation_part_comes_from_patients_that_the_parent_has_not_seen(spots_folder):
    manifest, data = open_bundle(spots_folder).manifest, spotted(360)
    manifest = manifest.model_copy(
        update={"origin": {"recipe": manifest.origin["recipe"] | {"validation_fraction": 0}}}
    )
    trained, repaired = as_split_for(data, manifest).parts, as_split_for_repair(data, manifest).parts
    np.testing.assert_array_equal(trained == "train", repaired == "train")
    assert set(repaired) == {"train", "validation", "test"}
    assert (repaired[::2] == repaired[1::2]).all()
    child = manifest.model_copy(update={"parent": ModelId(name="spots", version="0")})
    np.testing.assert_array_equal(as_split_for(data, child).parts, repaired)
    assert set(as_split_for(replace(data, parts=np.full(360, "test")), child).parts) == {"test"}
