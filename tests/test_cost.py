import pytest

from tests.explain.toys import watch_passes
from whyserve.cost import check_cost, passes
from whyserve.errors import TooCostlyError
from whyserve.plan import resolve
from whyserve.schema.options import ExplainOptions


def plan_of(model, **options):
    return resolve(ExplainOptions.parse(options), model._bundle.manifest)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"methods": "lime:300,smoothgrad", "fusion": "guided,rbm_metric", "include": "sources,scores", "latents": 1},
        {"methods": "none", "fuse": "saliency,lime", "fusion": "guided", "fuse_paths": "image_to_latent"},
    ],
)
def test_the_estimate_bounds_the_passes_that_are_made(tiny, bar, monkeypatch, options):
    made = []
    watch_passes(monkeypatch, lambda library, images, outputs: made.append(images * (1 + outputs)))
    tiny.explain(bar, **options)
    assert 0.95 * sum(made) <= passes(plan_of(tiny, **options), 33).total() <= 2.5 * sum(made)


@pytest.mark.parametrize(
    ("options", "remedy"), [({"samples": 10_000}, "lower 'samples'"), ({"occlusion_stride": 1}, "'occlusion_stride'")]
)
def test_a_refusal_names_the_options_to_change(tiny, options, remedy):
    with pytest.raises(TooCostlyError, match=f"over the limit of 500. Of those, [^.]*{remedy}"):
        check_cost(plan_of(tiny, fusion="none", include="none", **options), 33, 500)
