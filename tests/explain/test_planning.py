import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from whyserve.core.errors import BadOptionError
from whyserve.core.options import ExplainOptions
from whyserve.explain.planning import resolve
from whyserve.model.bundle.reading import open_bundle

MANIFEST = open_bundle("digits").manifest


def plan(manifest=MANIFEST, **options):
    return resolve(ExplainOptions.parse(options), manifest)


def test_text_and_typed_options_mean_the_same():
    typed = plan(methods=["lime:10", "occlusion"], latents=[3, np.int64(1)], fusion=[], samples=7, target=4, seed=None)
    assert plan(methods="lime:010, occlusion,occlusion", latents="3,1", fusion="none", samples="7", target="4") == typed
    assert (typed.methods, typed.latents, typed.fuse_paths) == (["lime:10", "occlusion"], [3, 1], [])


def test_a_label_wins_over_an_index():
    manifest = MANIFEST.model_copy(update={"labels": ("0", "2", "5")})
    assert [plan(manifest, target=target).target for target in (1, 2, "5")] == ["2", "2", "5"]


def test_a_small_window_lowers_the_default_stride(tiny_folder):
    assert plan(open_bundle(tiny_folder).manifest, occlusion_window=2).occlusion_stride == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sample": 3}, "Unknown option 'sample'.*samples"),
        ({"sample": None}, "Unknown option 'sample'"),
        ({"samples": 0}, "'samples'.*greater than or equal to 1"),
        ({"samples": True}, "'samples'.*true or false"),
        ({"samples": "many"}, "'samples'.*integer"),
        ({"seed": -1}, "'seed'"),
        ({"methods": "gradcam"}, "'methods'.*'gradcam' is none of expected_gradients"),
        ({"methods": "image"}, "'image' is none of"),
        ({"fuse": "lime:1"}, "2 to 2000 superpixels"),
        ({"fuse": "saliency:3"}, "is none of"),
        ({"fusion": "rbm,none"}, "'fusion'"),
        ({"paths": "none"}, "'paths'"),
        ({"include": "everything"}, "'include'.*'input'"),
        ({"latents": "10"}, "latents 0 to 9"),
        ({"latents": "-1"}, "'latents'"),
        ({"target": "ten"}, "neither a label.*nor an index from 0 to 9"),
        ({"target": "²"}, "neither a label"),
        ({"occlusion_window": 33}, "only 32 pixels"),
        ({"occlusion_stride": 6}, "would leave gaps"),
        ({"occlusion_baseline": "nan"}, "'occlusion_baseline'"),
    ],
)
def test_a_bad_option_is_refused_with_the_cause(options, cause):
    with pytest.raises(BadOptionError, match=cause):
        plan(**options)


TEXT = st.text(st.characters(exclude_categories=()), max_size=6)  # lone surrogates too, as JSON allows
JSON = st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | TEXT, st.lists, max_leaves=4)


@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from(list(ExplainOptions.model_fields)) | TEXT, JSON, max_size=2))
def test_any_json_options_are_resolved_or_refused(options):
    with contextlib.suppress(BadOptionError):
        assert resolve(ExplainOptions.parse(options), MANIFEST).model_dump_json()


@pytest.mark.parametrize(
    ("options", "left_out"),
    [
        ({"paths": "image_to_prediction", "fuse_paths": "image_to_prediction,image_to_latent"}, "image_to_latent"),
        ({"paths": "image_to_latent", "fusion": "mean"}, "image_to_prediction"),
        ({"paths": "image_to_latent"}, None),
        ({"paths": "image_to_prediction", "fuse_paths": "image_to_latent", "fusion": "none"}, None),
        ({"fuse_paths": "image_to_latent", "fusion": "mean", "fuse": "image"}, None),
    ],
)
def test_a_fusion_that_was_asked_for_and_has_no_path_is_warned_of(tiny, bar, options, left_out):
    warnings = tiny.explain(bar, methods="none", include="none", **options).warnings
    messages = [each.message for each in warnings if each.code == "path_not_fused"]
    assert [f"has {left_out}," in message for message in messages] == [True] * bool(left_out)
