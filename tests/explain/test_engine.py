from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from captum import attr
from torch import nn

import whyserve
from tests.support import EXAMPLES, assert_same_map, find
from whyserve.core.types import PATHS
from whyserve.explain.fusion import FUSIONS
from whyserve.explain.planning import offers
from whyserve.explain.presets import PAPER_SOURCES
from whyserve.model.bundle.reading import open_bundle
from whyserve.model.bundle.writing import write_bundle
from whyserve.model.nets.built_in import BuiltInNetwork
from whyserve.workflows.training.export import export
from whyserve.workflows.training.fit import seeded

METHODS = offers(open_bundle("digits").manifest).methods
BARE = {"fusion": "none", "include": "input"}


@pytest.fixture(params=["digits", "tiny"])
def case(request, bar):
    return request.getfixturevalue(request.param), EXAMPLES[1] if request.param == "digits" else bar


@pytest.fixture(scope="module")
def random_digits(tmp_path_factory):
    """The digits bundle with every network back at its initial weights."""
    bundle = open_bundle("digits")
    with seeded(0):
        network = BuiltInNetwork(bundle.manifest.architecture, bundle.manifest.input, 10)
    files = {name: bundle.read(name) for name in bundle.manifest.files} | export(network, torch.rand(2, 1, 32, 32))
    return whyserve.load(write_bundle(tmp_path_factory.mktemp("random"), bundle.manifest, files).folder)


def by_captum(method, module, x, target, parameters):
    """One output's [H, W] map, from the parameters that the result reports."""
    baseline, channels = parameters.get("baseline"), x.shape[1]
    if method == "occlusion":
        window, stride = ((channels, parameters[key], parameters[key]) for key in ("window", "stride"))
        return attr.Occlusion(module).attribute(x, window, stride, baseline, target, perturbations_per_eval=200)[0, 0]
    kind, arguments = {
        "integrated_gradients": (attr.IntegratedGradients, {"baselines": baseline}),
        "deeplift": (attr.DeepLift, {"baselines": baseline}),
        "saliency": (attr.Saliency, {}),
        "guided_backprop": (attr.GuidedBackprop, {}),
    }[method]
    return kind(module).attribute(x.clone().requires_grad_(), target=target, **arguments)[0].sum(0).detach()


@pytest.mark.parametrize("method", ["occlusion", "integrated_gradients", "deeplift", "saliency", "guided_backprop"])
def test_maps_equal_captums_for_the_class_and_every_latent(case, method):
    model, image = case
    result = model.explain(image, methods=method, occlusion_window=7, occlusion_stride=3, **BARE)
    x, whole = torch.tensor(result.input)[None], nn.Sequential(model.encoder, model.head)
    found = find(result, "image_to_prediction", method)
    assert_same_map(found.values, by_captum(method, whole, x, result.prediction.index, found.parameters).numpy())
    for latent in range(len(result.prediction.latent)):
        found = find(result, "image_to_latent", method, latent)
        assert_same_map(found.values, by_captum(method, model.encoder, x, latent, found.parameters).numpy())


@pytest.mark.parametrize("method", ["occlusion", "integrated_gradients"])
def test_a_chosen_targets_probability_is_attributed_as_captum_does(tiny, bar, method):
    blurred = bar // 3  # The model is unsure of this one, so the probabilities move.
    result = tiny.explain(blurred, methods=method, target="square", output="probability", **BARE)
    whole, found = nn.Sequential(tiny.encoder, tiny.head, nn.Softmax(1)), find(result, "image_to_prediction", method)
    assert result.target == "square"
    assert_same_map(
        found.values, by_captum(method, whole, torch.tensor(result.input)[None], 2, found.parameters).numpy()
    )


def test_latent_to_prediction_equals_captums_against_the_references_mean(case):
    model, image = case
    result = model.explain(image, methods="integrated_gradients,occlusion", paths="latent_to_prediction", **BARE)
    z, start = torch.tensor([result.prediction.latent]), model.encoder(model.references).mean(0, keepdim=True)
    for found, kind in zip(result.attributions, (attr.IntegratedGradients, attr.FeatureAblation), strict=True):
        rows = [kind(model.head).attribute(z, start, target=label) for label in range(len(model.labels))]
        assert_same_map(found.values, torch.cat(rows).detach().numpy(), 1e-3)


def test_a_full_explanation_has_three_paths_and_a_scored_rbm_map(digits):
    result = digits.explain(EXAMPLES[0], preset="full")
    assert {each.path for each in result.attributions} == set(PATHS)
    assert len(result.attributions) == 2 * (1 + 1 + 10) + 1
    fused = find(result, "image_to_prediction", "rbm")
    assert (fused.values.shape, fused.values.min(), fused.values.max()) == ((32, 32), 0, 1)
    assert list(fused.weights) == list(PAPER_SOURCES)
    assert fused.scores.deletion < result.random_scores.deletion
    assert fused.scores.insertion > result.random_scores.insertion
    assert result.prediction == digits.predict(EXAMPLES[0]).prediction


def test_attributions_add_up_to_the_output_and_report_their_error(digits):
    result = digits.explain(EXAMPLES[2], methods="expected_gradients,integrated_gradients,deeplift", **BARE)
    logits, latent = np.array(result.prediction.logits), result.prediction.latent
    for found in result.attributions:
        if found.path == "latent_to_prediction":
            totals, outputs = found.values.sum(1), logits
        else:
            totals, outputs = found.values.sum(), logits.max() if found.latent is None else latent[found.latent]
        error = np.abs(np.array(found.base_values) + totals - outputs).max()
        assert found.completeness_error == pytest.approx(error, abs=1e-3)
        assert error < (0.2 if found.latent is not None else 0.05 * np.ptp(logits))
    base = digits.head(digits.encoder(digits.references)).mean(0)
    np.testing.assert_allclose(find(result, "latent_to_prediction", "expected_gradients").base_values, base, atol=1e-3)


@pytest.mark.parametrize("method", [*(name for name in METHODS if not name.endswith(("_cam", "_x_input"))), "lime:9"])
def test_every_method_runs_on_every_path(tiny, bar, method):
    result = tiny.explain(bar, methods=method, latents="3,1", **BARE)
    assert [(each.latent, each.values.shape) for each in result.attributions] == [
        (None, (33, 33)),
        (None, (3, 4)),
        (3, (33, 33)),
        (1, (33, 33)),
    ]
    assert all(np.isfinite(each.values).all() and each.values.any() for each in result.attributions)


def test_a_map_depends_on_the_seed_and_not_on_what_else_was_asked(tiny, bar, monkeypatch):
    monkeypatch.setattr("whyserve.model.network.has_bfloat16", lambda: False)  # Its rounding has a test of its own.

    def gradient_map(**options):
        return find(tiny.explain(bar, include="none", **options), "image_to_prediction", "expected_gradients").values

    alone = {"methods": "expected_gradients", "paths": "image_to_prediction", "fusion": "none"}
    assert_same_map(gradient_map(methods="lime,expected_gradients", seed=3), gradient_map(**alone, seed=3))
    assert not np.allclose(gradient_map(**alone, seed=4), gradient_map(**alone, seed=3), atol=1e-4)


def test_threads_that_share_a_model_get_their_own_answers(tiny, bar):
    def maps(seed):
        result = tiny.explain(np.roll(bar, seed, 1), seed=seed, include="sources")
        return [each.values.tobytes() for each in result.attributions]

    state = np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(maps, range(4))) == [maps(seed) for seed in range(4)]
    assert (np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()) == state


def test_sources_are_shown_once_and_latents_can_be_fused(tiny, bar):
    options = {"methods": "saliency", "fuse": "saliency,lime:9,image", "fusion": "mean", "latents": 2}
    result = tiny.explain(bar, include="sources,input", fuse_paths="image_to_latent", **options)
    names = [each.method for each in result.attributions if each.path == "image_to_latent"]
    assert names == ["saliency", "lime:9", "image", "mean"]
    np.testing.assert_allclose(find(result, "image_to_latent", "image", 2).values, result.input.mean(0))


@pytest.mark.parametrize("fusion", FUSIONS)
def test_every_fusion_makes_a_map_for_the_class_and_for_each_latent(tiny, bar, fusion):
    both = "image_to_prediction,image_to_latent"
    result = tiny.explain(
        bar, methods="none", fusion=fusion, fuse="lime:9,lime:40,deeplift", fuse_paths=both, include="none"
    )
    assert [(each.method, each.latent) for each in result.attributions] == [(fusion, at) for at in (None, 0, 1, 2, 3)]
    for found in result.attributions:
        assert (found.values.min(), found.values.max()) == (0, 1)
        assert sum(map(abs, found.weights.values())) == pytest.approx(1)


def test_only_maps_that_do_not_beat_a_random_one_are_warned_of(digits):
    def warned(image):
        result = digits.explain(image, methods="saliency", paths="image_to_prediction", fusion="guided")
        return " ".join(each.message for each in result.warnings if each.code == "no_better_than_random")

    assert "guided" not in warned(EXAMPLES[2])
    assert warned(np.zeros((32, 32), np.uint8)).endswith(": saliency, guided.")  # No order matters on a flat image.


@pytest.mark.parametrize(
    "method", [name for name in METHODS if not name.endswith("_cam")]
)  # Those are checked on scans.
def test_maps_change_when_the_weights_are_randomised(digits, random_digits, method):
    """The sanity check of Adebayo et al. 2018. Signed maps are compared by their signed values."""

    def likeness(path):
        options = {"methods": method, "paths": "image_to_prediction", "target": path.stem[-1], **BARE}
        trained, random = (model.explain(path, **options).attributions[0].values for model in (digits, random_digits))
        return abs(np.corrcoef(trained.ravel(), random.ravel())[0, 1])

    mean = np.mean([likeness(path) for path in EXAMPLES])
    print(f"{method}: {mean:.2f}")
    assert mean < (0.6 if method == "guided_backprop" else 0.3)


def test_a_blank_image_drops_its_constant_sources_with_a_warning(tiny):
    result = tiny.explain(np.zeros((33, 33), np.uint8), preset="full")
    (message,) = (each.message for each in result.warnings if each.code == "constant_map")
    assert "integrated_gradients" in message
    assert "image" not in find(result, "image_to_prediction", "rbm").weights
    assert all(np.isfinite(each.values).all() for each in result.attributions)


@pytest.mark.parametrize("sigmas", [None, 3])
def test_a_traversal_sweeps_one_latent_over_the_stated_range(tiny, bar, sigmas):
    result = tiny.explain(bar, methods="none", fusion="none", include="input,traversals", traversal_sigmas=sigmas)
    mean, log_variance = (part[0] for part in tiny.encoder.posterior(torch.tensor(result.input)[None]))
    swept = result.traversals[2]
    if sigmas is None:
        ends = np.quantile(tiny._bundle.arrays()["codes"][:, 2], [0.02, 0.98])
    else:
        ends = mean[2] + torch.tensor([-3, 3]) * (log_variance[2] / 2).exp()
        np.testing.assert_allclose(swept.images[3], result.traversals[0].images[3], atol=1e-5)
    np.testing.assert_allclose([swept.values[0], swept.values[-1]], ends, atol=1e-4)
    mean[2] = swept.values[-1]
    np.testing.assert_allclose(swept.probabilities[-1], tiny.head(mean).softmax(0), atol=1e-5)


def test_the_digits_latents_include_slant_and_thickness(digits):
    """Measured on the decoded images: the ink's shear, and its area."""
    y, x = np.mgrid[:32, :32]

    def slant(image):
        covariance = np.cov(x.ravel(), y.ravel(), aweights=image.ravel())
        return covariance[0, 1] / covariance[1, 1]

    for path in EXAMPLES:
        swept = digits.explain(path, methods="none", fusion="none", include="traversals").traversals
        slants, inks = [slant(image) for image in swept[3].images], swept[9].images.sum((1, 2, 3))
        assert (np.diff(slants) > 0).all()
        assert slants[-1] - slants[0] > 0.4
        assert (np.diff(inks) > 0).all()
        assert inks[-1] > 1.4 * inks[0]


def test_every_relu_is_a_module_of_its_own_and_not_in_place(tiny):
    calls = []
    relus = [each for part in (tiny.encoder, tiny.head) for each in part.modules() if isinstance(each, nn.ReLU)]
    hooks = [relu.register_forward_hook(lambda module, *_: calls.append(module)) for relu in relus]
    tiny.head(tiny.encoder(tiny.references))
    for hook in hooks:
        hook.remove()
    assert calls == relus
    assert len(relus) == 5
    assert not any(relu.inplace for relu in relus)


@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_maps(monkeypatch):
    results = []
    for device in ("cpu", "cuda"):
        monkeypatch.setenv("WHYSERVE_DEVICE", device)
        results.append(whyserve.load("digits").explain(EXAMPLES[0], include="sources,traversals"))
        assert results[-1].provenance.device == device
    for cpu, gpu in zip(*(result.attributions for result in results), strict=True):
        assert_same_map(gpu.values, cpu.values, 1e-2)
