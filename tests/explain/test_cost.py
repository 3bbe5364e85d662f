import pytest

from tests.explain.toys import watch_passes
from tests.support import EXAMPLES
from whyserve.core.errors import TooCostlyError
from whyserve.core.options import ExplainOptions
from whyserve.explain.cost import check_cost, passes, result_bytes
from whyserve.explain.methods import METHODS
from whyserve.explain.planning import resolve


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
    assert 0.98 * made <= passes(plan_of(digits, **options), (32, 32)).total() <= 1.15 * made


@pytest.mark.parametrize(
    ("options", "remedy"), [({"samples": 10_000}, "lower 'samples'"), ({"occlusion_stride": 1}, "'occlusion_stride'")]
)
def test_a_refusal_names_the_options_to_change(tiny, options, remedy):
    with pytest.raises(TooCostlyError, match=f"over the limit of 500. Of those, [^.]*{remedy}"):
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
