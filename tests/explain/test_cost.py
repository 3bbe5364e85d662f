import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.explain.toys import watch_passes
from tests.support import EXAMPLES
from whyserve.core.errors import TooCostlyError
from whyserve.core.options import ExplainOptions
from whyserve.core.types import PATHS
from whyserve.explain.cost import check_cost, passes, result_bytes
from whyserve.explain.methods import METHODS, head_passes
from whyserve.explain.planning import resolve
from whyserve.model.network import Network


def plan_of(model, **options):
    return resolve(ExplainOptions.parse(options), model._bundle.manifest)


def passes_made(model, image, monkeypatch, options):
    made = []
    monkeypatch.setattr("whyserve.model.network.has_bfloat16", lambda: False)  # With it, 32 draws may be made twice.
    model.explain(image, methods="none", fusion="none")  # Loading the networks takes passes too.
    watch_passes(monkeypatch, lambda library, images, outputs: made.append(images * (1 + outputs)))
    model.explain(image, **options)
    return sum(made)


@pytest.mark.parametrize("paths", ["image_to_prediction", "image_to_prediction,image_to_latent"])
@pytest.mark.parametrize(
    "method",
    [name for name, spec in METHODS.items() if not (spec.source_only or spec.pixels_only or name == "attention")],
)
def test_each_methods_estimate_is_the_passes_that_it_makes(tiny, bar, monkeypatch, method, paths):
    options = {"methods": method, "paths": paths, "fusion": "none", "include": "none", "concepts": 0}
    made, estimate = passes_made(tiny, bar, monkeypatch, options), passes(plan_of(tiny, **options), (33, 33)).total()
    assert 0 <= made - estimate <= 2  # A method may also ask for the output at the image and at the baseline.


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"preset": "full"},
        {"methods": "lime:300", "fusion": "none", "include": "none"},
        {"methods": "none", "fuse": "saliency,image", "fusion": "mean", "include": "sources,scores"},
        {"methods": "none", "fuse": "saliency,image", "fusion": "rbm_metric", "fuse_paths": "image_to_latent"},
        {"methods": "none", "fuse": "saliency,deeplift,guided_backprop,image", "fusion": "guided", "include": "none"},
    ],
)
def test_a_whole_estimate_is_near_the_passes_that_are_made(digits, monkeypatch, options):
    """SLIC merges some superpixels, and the guided search skips a mix that it has tried."""
    made = passes_made(digits, EXAMPLES[0], monkeypatch, options)
    estimate = passes(plan_of(digits, **options), (32, 32))
    assert 0.98 * made <= estimate.total() - estimate["latent_to_prediction"] <= 1.15 * made


def some_of(values, most):
    return st.lists(st.sampled_from(list(values)), min_size=1, max_size=most, unique=True)


ON_BOTH = [name for name, spec in METHODS.items() if not (spec.source_only or spec.pixels_only or name == "attention")]
OPTIONS = st.fixed_dictionaries(
    {
        "methods": some_of(ON_BOTH, 3),
        "paths": some_of(PATHS, 3),
        "include": st.sampled_from(["none", "scores", "traversals"]),
    },
    optional={
        "samples": st.integers(1, 300),
        "occlusion_stride": st.integers(2, 8),
        "latents": some_of(range(4), 2),
        "concepts": st.integers(0, 4),
        "score_steps": st.integers(2, 8),
        "fuse": some_of(["saliency", "image", "deeplift", "smoothgrad"], 3),
    },
)


@given(options=OPTIONS)
def test_for_any_options_the_estimate_is_near_the_passes_through_the_model_and_through_its_head(tiny, bar, options):
    """The head is watched by its own hook. A backward pass through it counts once for each class."""
    through_head, head = [], tiny._network.head
    alone = Network.head_alone

    def watched(network):
        def count(_, given, logits):
            through_head.append(len(logits))
            if logits.requires_grad:
                logits.register_hook(lambda _: through_head.append(len(logits)))

        (own := torch.nn.Sequential(head)).register_forward_hook(count)
        return replace(alone(network), head=own)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Network, "head_alone", watched)
        made, plan = passes_made(tiny, bar, patch, options), plan_of(tiny, **options)
    estimate = passes(plan, (33, 33))
    assert estimate["latent_to_prediction"] == math.ceil(head_passes(plan) * plan.head_cost)
    for real, foreseen in (
        (made, estimate.total() - estimate["latent_to_prediction"]),
        (sum(through_head), head_passes(plan)),
    ):
        assert 0.7 * real - 40 <= foreseen <= 2.1 * real + 40


def test_many_samples_of_the_latents_are_no_quick_explanation(digits):
    options = {"paths": "latent_to_prediction", "samples": 10_000, "fusion": "none", "include": "none", "concepts": 0}
    assert passes(plan_of(digits, **options), (32, 32)).total() > passes(plan_of(digits), (32, 32)).total()


@pytest.mark.parametrize(
    ("options", "remedy"), [({"samples": 10_000}, "lower 'samples'"), ({"occlusion_stride": 1}, "'occlusion_stride'")]
)
def test_a_refusal_names_the_options_to_change(tiny, options, remedy):
    with pytest.raises(TooCostlyError, match=f"over the limit of 500. Of those, .*{remedy}.*WHYSERVE_MAX_PASSES"):
        check_cost(plan_of(tiny, fusion="none", include="none", **options), (33, 33), 500)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"include": "input,sources,traversals", "traversal_steps": 30, "concepts": 4},
        {"fusion": "mean,rbm", "fuse_paths": "image_to_prediction,image_to_latent", "include": "sources"},
        {"methods": "none", "fusion": "none", "include": "none", "concepts": 0},
    ],
)
def test_a_result_is_within_its_estimated_size(tiny, bar, options):
    manifest = tiny._bundle.manifest
    estimate = result_bytes(resolve(ExplainOptions.parse(options), manifest), manifest)
    size = len(tiny.explain(bar, **options).model_dump_json())
    assert size <= estimate <= 1.5 * size + 2**14
