import json
import shutil

import numpy as np
import pytest

import whyserve
from tests.support import find
from whyserve.core.options import ExplainOptions
from whyserve.core.results import main_map
from whyserve.core.types import PATHS
from whyserve.explain.cost import passes
from whyserve.explain.planning import resolve
from whyserve.explain.presets import PAPER_SOURCES
from whyserve.model.bundle.reading import open_bundle

RESNET_50 = 4_100_000_000


def plan_of(manifest, **options):
    return resolve(ExplainOptions.parse(options), manifest)


def changed(folder, out, **fields):
    shutil.copytree(folder, out)
    (out / "manifest.json").write_text(json.dumps(json.loads((out / "manifest.json").read_text()) | fields))
    return whyserve.load(out)


def of_prediction(result):
    return [each for each in result.attributions if each.path == "image_to_prediction"]


@pytest.mark.parametrize("name", ["digits", "retina", "brain"])
def test_a_small_model_keeps_the_papers_maps_and_full_has_the_papers_sources(name):
    manifest = open_bundle(name).manifest
    standard, full = plan_of(manifest), plan_of(manifest, preset="full")
    assert standard.methods[:2] == full.methods == ["expected_gradients", "occlusion"]
    assert standard.paths == full.paths == list(PATHS)
    assert (tuple(standard.fuse), tuple(full.fuse)) == (manifest.maps.sources, PAPER_SOURCES)


@pytest.mark.parametrize("size", [RESNET_50, None])
def test_a_large_model_gives_concepts_a_fusion_and_a_scored_main_map_in_few_passes(spots_folder, tmp_path, size):
    model = changed(spots_folder, tmp_path / "large", multiply_adds=size)
    result = model.explain(np.random.default_rng(0).integers(70, 130, (48, 48), dtype=np.uint8))
    assert [(each.method, bool(each.scores)) for each in result.attributions] == [("layer_cam", False), ("rbm", True)]
    assert result.main == 1
    assert result.concepts
    assert result.random_scores
    assert passes(plan_of(model._bundle.manifest), (48, 48)).total() <= 16


def test_an_option_of_one_method_brings_that_method_back_on_a_large_model(spots):
    manifest = spots._bundle.manifest.model_copy(update={"multiply_adds": RESNET_50})
    assert plan_of(manifest, samples=9).methods == ["expected_gradients", "layer_cam"]
    assert plan_of(manifest, occlusion_stride=2).methods == ["occlusion", "layer_cam"]
    assert plan_of(manifest, samples=9, methods="saliency").methods == ["saliency"]


def test_a_large_model_with_latents_keeps_all_three_paths(tiny_folder, tmp_path, bar):
    result = changed(tiny_folder, tmp_path / "large", multiply_adds=RESNET_50).explain(bar)
    assert {each.path for each in result.attributions} == set(PATHS)
    assert {each.latent for each in result.attributions} == {None, 0, 1, 2, 3}
    assert find(result, "latent_to_prediction", "deeplift").completeness_error < 1e-3


def test_one_named_method_brings_no_fusion_and_a_few_passes_of_scores(tiny, bar):
    options = {"methods": "saliency", "paths": "image_to_prediction", "concepts": 0}
    result = tiny.explain(bar, **options)
    assert [each.method for each in result.attributions] == ["saliency"]
    assert main_map(result).scores
    assert passes(plan_of(tiny._bundle.manifest, **options), (33, 33)).total() <= 16


@pytest.mark.parametrize(
    ("options", "shown", "main"),
    [
        ({"methods": "none"}, ["rbm"], "rbm"),
        ({"methods": "saliency", "fusion": "mean"}, ["saliency", "mean"], "mean"),
        ({"methods": "saliency", "fuse": "deeplift,image"}, ["saliency", "rbm"], "rbm"),
        ({"methods": "saliency", "preset": "full"}, ["saliency", "rbm"], "rbm"),
        ({"methods": "saliency,layer_cam"}, ["saliency", "layer_cam"], "layer_cam"),
        ({"methods": "layer_cam", "fusion": "rbm"}, ["layer_cam", "rbm"], "layer_cam"),
        ({"methods": "layer_cam", "fusion": "mean"}, ["layer_cam", "mean"], "mean"),
    ],
)
def test_what_is_named_is_given_and_the_bundles_main_map_leads_among_its_own(
    tiny_folder, tmp_path, bar, options, shown, main
):
    model = changed(tiny_folder, tmp_path / "chosen", maps={"sources": ["layer_cam", "saliency"], "main": "layer_cam"})
    result = model.explain(bar, **options)
    assert [each.method for each in of_prediction(result)] == shown
    assert (main_map(result).method, main_map(result).path) == (main, "image_to_prediction")


def test_a_blank_map_gives_way_and_an_answer_without_a_map_of_the_prediction_has_no_main(tiny, bar):
    results = [tiny.explain(bar, methods="grad_cam,saliency", include="none", target=at) for at in range(3)]
    is_blank = [not result.attributions[0].values.any() for result in results]
    assert any(is_blank)
    assert [result.main for result in results] == list(map(int, is_blank))
    assert "main" not in tiny.explain(bar, methods="occlusion", paths="image_to_latent").model_dump()


def test_a_map_is_the_same_whether_or_not_it_shares_its_gradient(tiny, bar):
    names = ["saliency", "gradient_x_input", "layer_cam:2", "grad_cam:3"]
    together = tiny.explain(bar, methods=names, include="none")
    for name in names:
        for alone in tiny.explain(bar, methods=name, include="none", concepts=0).attributions:
            np.testing.assert_array_equal(alone.values, find(together, alone.path, name, alone.latent).values)
