import numpy as np
import pytest
import torch

import whyserve
from tests.processes import invoke
from tests.support import AS_IT_IS, spots_recipe, spotted, write_npz
from whyserve.core.results import main_map
from whyserve.model.bundle.reading import open_bundle
from whyserve.model.loading import load_network
from whyserve.model.randomisation import shuffle_weights
from whyserve.workflows import map_choice
from whyserve.workflows.evaluation.overlap import hits
from whyserve.workflows.map_choice import Trial, best, choose_maps
from whyserve.workflows.training.pipeline import train

DEFAULT, OTHER = ("default",), ("other",)


def trial(faithfulness, hit=np.nan, passes=2, similarity=0.1):
    return Trial(np.resize(faithfulness, 20), np.full(20, hit), passes, similarity)


@pytest.mark.parametrize(
    ("default", "other", "winner"),
    [
        (trial(0.6), trial(0.7), OTHER),
        (trial(0.6), trial([0.3, 0.92]), DEFAULT),  # Its lead is within the noise.
        (trial(0.7, hit=0.5), trial(0.6, hit=1), OTHER),
        (trial(0.6), trial(0.605, passes=8), DEFAULT),
        (trial(0.6), trial(0.9, similarity=0.8), DEFAULT),
        (trial(0.9, similarity=0.8), trial(0.6), OTHER),
        (trial(0.9, similarity=0.9), trial(0.6, similarity=0.7), OTHER),
    ],
)
def test_faithfulness_hits_and_cost_decide_among_maps_that_depend_on_the_weights(default, other, winner):
    assert best({DEFAULT: default, OTHER: other}, DEFAULT) == winner


def test_the_image_itself_is_never_the_main_map_though_it_finds_every_bright_spot(spots_folder, monkeypatch):
    data, tried = spotted(48, seed=3), {}
    monkeypatch.setattr(map_choice, "_candidates", lambda *_: [("image", "image"), ("gradient_x_input", "saliency")])
    monkeypatch.setattr(
        map_choice,
        "_plan",
        lambda manifest, names, plan=map_choice._plan: plan(manifest, ["saliency"]).model_copy(
            update={"methods": list(dict.fromkeys(names))}
        ),
    )
    monkeypatch.setattr(map_choice, "best", lambda trials, default: tried.update(trials) or best(trials, default))
    choice = choose_maps(open_bundle(spots_folder), data.select(data.labels == 1))
    assert tried["image", "image"].hits.mean() == 1
    assert tried["image", "image"].similarity == pytest.approx(1)
    assert choice.sources == ("gradient_x_input", "saliency")


def test_shuffling_keeps_each_layers_values_and_changes_the_outputs(spots_folder):
    network = load_network(open_bundle(spots_folder), "cpu")
    kernel, before = network.encoder.backbone[0].weight.clone(), network.encoder(network.references)
    shuffled = shuffle_weights(network)
    assert torch.equal(shuffled.encoder.backbone[0].weight.flatten().sort()[0], kernel.flatten().sort()[0])
    assert not torch.allclose(shuffled.encoder(network.references), before, atol=0.01)


def test_the_stored_quality_is_what_the_served_main_map_gives(spots_folder, tmp_path):
    data = spotted(12, seed=4)
    flags = ("--model", spots_folder, "--part=all", "--out", tmp_path / "chosen")
    printed = invoke("choose-maps", write_npz(data, tmp_path / "scans.npz", masks=data.masks), *flags)
    model = whyserve.load(tmp_path / "chosen")
    choice = model.description.maps
    maps = [main_map(model.explain(image[0], score_steps=choice.quality.score_steps)) for image in data.images]
    assert {each.method for each in maps} == {choice.main}
    assert choice.quality.faithfulness == pytest.approx(np.mean([each.scores.mean for each in maps]), abs=2e-3)
    found = [hits(each.values, mask) for each, mask in zip(maps, data.masks, strict=True) if mask.any()]
    assert choice.quality.hits == pytest.approx(np.mean(found), abs=1e-3)
    assert choice.quality.faithfulness > choice.quality.random_faithfulness
    assert choice.in_words() in printed.stdout
    assert "On the 12 validation images" in (tmp_path / "chosen/MODEL_CARD.md").read_text()


def test_training_chooses_on_the_validation_patients_alone(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(
        map_choice, "choose_maps", lambda bundle, data, *rest: seen.append(data) or choose_maps(bundle, data, *rest)
    )
    manifest = train(spotted(96), spots_recipe(choose_maps=True, epochs=2, concepts=0), tmp_path / "m", "m").manifest
    assert manifest.maps.quality.images == len(seen[0]) == manifest.metrics["validation"]["images"]


def test_an_import_chooses_with_data_and_says_that_it_has_not_without(spots, tmp_path):
    module, shape = torch.nn.Sequential(spots.encoder, spots.head), {"size": 48, "channels": 1, "labels": spots.labels}
    data = write_npz(spotted(8), tmp_path / "scans.npz")
    chosen = whyserve.from_torch(module, **shape, **AS_IT_IS | {"choose_maps": True}, data=data).description.maps
    assert (chosen.quality.images, chosen.quality.hits) == (8, None)
    assert "not measured" in whyserve.from_torch(module, **shape, **AS_IT_IS).description.maps.in_words()
