import io
import json
import re
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from sklearn.metrics import r2_score
from torch import nn

import whyserve
from tests.processes import invoke
from tests.release.records import unpack
from tests.support import AS_IT_IS, AS_IT_IS_FLAGS, ROOT, bars, encode, spots_recipe, spotted, write_folders, write_npz
from tests.workflows.importing import networks
from whyserve.core.errors import BadOptionError, BundleError, ConfigurationError, DataError
from whyserve.datasets.split import split
from whyserve.model.bundle.reading import open_bundle
from whyserve.workflows.training.pipeline import train

ALONE = {"methods": "none", "fusion": "none", "include": "none"}
UNSEEN = spotted(24, seed=1)
FORMAT_1 = ROOT / "tests/release/ec76ca1"


def total(concepts):
    return concepts.base_value + sum(each.contribution for each in concepts.items) + concepts.others


def rebuilt(model, folder):
    """The model's logits through the stored dictionary, by its own modules: optionally without one concept."""
    arrays = safetensors.torch.load_file(folder / "concepts.safetensors")

    def logits(images, without=None):
        def replace_features(_, __, features):
            features = features.permute(0, 2, 3, 1)
            codes = torch.relu(features @ arrays["projection"].T + arrays["bias"])
            if without is not None:
                return (features - codes[..., without, None] * arrays["atoms"][without]).permute(0, 3, 1, 2)
            return (codes @ arrays["atoms"] + arrays["offset"]).permute(0, 3, 1, 2)

        with model.encoder.backbone[-3].register_forward_hook(replace_features):
            return model.head(model.encoder(torch.tensor(images / 255).float())).numpy()

    return logits


@pytest.fixture(scope="module")
def with_examples(spots_folder, tmp_path_factory):
    root = tmp_path_factory.mktemp("examples")
    data = replace(spotted(90, seed=2), classes=("none", "<b>bright", "dark"))
    printed = invoke(
        "concepts",
        write_npz(data, root / "data.npz"),
        "--model",
        spots_folder,
        "--out",
        root / "new",
        "--count=3",
        "--examples",
    )
    return root, data, printed


@pytest.mark.parametrize("target", [None, "none", "dark"])
def test_the_parts_are_the_dictionarys_own_and_add_up_to_the_targets_logit(spots, spots_folder, target):
    image, through = UNSEEN.images[2], rebuilt(spots, spots_folder)
    result = spots.explain(image, target=target, **ALONE)
    index, found = spots.labels.index(result.target), result.concepts
    assert total(found) + found.remainder == pytest.approx(result.prediction.logits[index], abs=1e-5)
    assert total(found) == pytest.approx(through(image[None])[0, index], abs=0.05)
    everything = spots.explain(image, target=target, concepts=99, **ALONE).concepts
    assert (len(found.items), everything.others) == (3, 0)
    sizes = [abs(each.contribution) for each in everything.items]
    assert sizes == sorted(sizes, reverse=True)
    assert found.others == pytest.approx(sum(each.contribution for each in everything.items[3:]))
    for item in found.items:
        assert item.values.sum() == pytest.approx(item.contribution, abs=1e-4)
        assert item.logits_without == pytest.approx(through(image[None], item.index)[0], abs=1e-3)
        assert item.examples is None


def test_the_top_concept_lies_on_the_lesion(spots):
    lesions = UNSEEN.select(UNSEEN.labels > 0)
    for result, mask in zip(spots.explain(lesions.images, **ALONE), lesions.masks, strict=True):
        assert mask.flat[max(result.concepts.items, key=lambda each: each.contribution).values.argmax()]


def test_r_squared_is_scikit_learns_on_the_patients_that_training_held_out(spots, spots_folder):
    test, described = split(spotted(360), 0.2, 0.1, 0).test, spots.description.concepts
    logits = [each.prediction.logits for each in spots.predict(test.images)]
    expected = r2_score(logits, rebuilt(spots, spots_folder)(test.images), multioutput="variance_weighted")
    assert described.r_squared == pytest.approx(expected, abs=1e-4)
    assert (described.held_out_images, described.held_out_groups) == (len(test), len(set(test.groups)))
    assert expected > 0.9


def test_examples_are_patches_of_different_patients_and_the_card_says_so(with_examples, spots_folder):
    root, data, printed = with_examples
    for item in whyserve.load(root / "new").explain(UNSEEN.images[2], **ALONE).concepts.items:
        windows = np.lib.stride_tricks.sliding_window_view(data.images[:, 0], (18, 18), axis=(1, 2))
        sources = [
            (windows == patch).all((3, 4)).any((1, 2)).nonzero()[0].item() for (patch,) in np.rint(255 * item.examples)
        ]
        assert len(set(data.groups[sources])) == len(sources) == 6
    card = (root / "new/MODEL_CARD.md").read_text()
    assert (card.count("## Concepts"), "holds patches" in card) == (1, True)
    assert "holds patches" not in (spots_folder / "MODEL_CARD.md").read_text()
    assert "R² of" in printed.stdout
    assert "Fitting concepts" in printed.stderr


def test_the_atlas_lies_outside_the_bundle_loads_nothing_and_keeps_text_as_text(with_examples, spots_folder):
    root = with_examples[0]
    page = (root / "new.atlas.html").read_text()
    assert "&lt;b&gt;bright" in page
    assert "<b>bright" not in page
    assert {address[:14] for address in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:image/png"}
    with pytest.raises(ConfigurationError, match="outside the bundle"):
        invoke(
            "concepts", root / "data.npz", "--model", spots_folder, "--out", root / "x", "--atlas", root / "x/a.html"
        )


def test_names_show_in_answers_and_outlast_only_a_run_that_keeps_them(with_examples, tmp_path):
    root, out = with_examples[0], tmp_path / "named"
    invoke("concepts", root / "data.npz", "--model", root / "new", "--out", out, "--keep")
    invoke("name-concepts", out, "0=spot = fluid", "1=dropped", "--model-labelled")
    invoke("name-concepts", out, "c2=edge", "1=")
    again = ["concepts", root / "data.npz", "--model", out, "--out", out, "--overwrite"]
    with pytest.raises(ConfigurationError, match="would lose this bundle's names"):
        invoke(*again)
    invoke(*again, "--keep")
    found, before = (whyserve.load(each).explain(UNSEEN.images[2], **ALONE).concepts for each in (out, root / "new"))
    named = {each.index: (each.name, each.model_labelled) for each in found.items}
    assert named == {0: ("spot = fluid", True), 1: (None, False), 2: ("edge", False)}
    assert [each.contribution for each in found.items] == [each.contribution for each in before.items]
    assert found.items[0].examples is None
    with pytest.raises(BundleError, match="has 3 concepts, counted from 0, so none is 3"):
        invoke("name-concepts", out, "3=more")


def test_a_poor_dictionary_says_so_in_the_command_the_card_and_every_answer(tiny_folder, bar, tmp_path, monkeypatch):
    monkeypatch.setattr("whyserve.model.bundle.manifest.POOR_R_SQUARED", 0.95)  # One concept explains about 0.8 here.
    data = write_folders(bars(45), tmp_path / "data")
    printed = invoke("concepts", data, "--model", tiny_folder, "--out", tmp_path / "poor", "--count=1").stdout
    assert "That is poor" in printed
    assert "That is poor" in (tmp_path / "poor/MODEL_CARD.md").read_text()
    model = whyserve.load(tmp_path / "poor")
    assert "poor_concepts" in [each.code for each in model.explain(bar, **ALONE).warnings]
    without = model.explain(bar, concepts=0, **ALONE)
    assert "concepts" not in json.loads(without.model_dump_json())
    assert "poor_concepts" not in [each.code for each in without.warnings]


def test_too_few_images_or_no_feature_map_is_an_error_that_costs_no_model(spots_folder, tmp_path):
    few, out, said = write_npz(spotted(24), tmp_path / "few.npz"), ["--out", tmp_path / "out"], []
    with pytest.raises(DataError, match="at least 24 images to fit, and 6 of other patients"):
        invoke("concepts", few, "--model", spots_folder, *out)
    black_box = unpack(FORMAT_1 / "bundle-onnx.tar.xz", tmp_path) / "bundle"
    with pytest.raises(BundleError, match="need a spatial feature map"):
        invoke("concepts", few, "--model", black_box, *out)
    model = whyserve.load(
        train(spotted(24), spots_recipe(max_steps=2), tmp_path / "out", "out", say=said.append).folder
    )
    assert any("No concepts were fitted" in line for line in said)
    assert model.explain(UNSEEN.images[0], **ALONE).concepts is None
    with pytest.raises(BadOptionError, match="`whyserve concepts`"):
        model.explain(UNSEEN.images[0], concepts=1)


def test_a_released_bundle_gains_concepts_and_keeps_its_answers(tmp_path):
    old = unpack(FORMAT_1 / "bundle-latent.tar.xz", tmp_path) / "bundle"
    invoke(
        "concepts", write_folders(bars(45), tmp_path / "data"), "--model", old, "--out", tmp_path / "new", "--count=4"
    )
    image, options = FORMAT_1 / "image.png", {"methods": "none", "fusion": "guided", "include": "none"}
    before, after = (whyserve.load(each).explain(image, **options) for each in (old, tmp_path / "new"))
    assert (after.prediction, after.attributions[0].weights) == (before.prediction, before.attributions[0].weights)
    assert (before.concepts, len(after.concepts.items)) == (None, 3)


def test_memory_does_not_grow_with_the_data_set(spots_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("whyserve.workflows.concepts.fitter._MOST_FITTED", 40)
    monkeypatch.setattr("whyserve.workflows.concepts.fitter._MOST_HELD_OUT", 10)
    monkeypatch.setattr("whyserve.workflows.concepts.fitting._STEPS", 20)
    monkeypatch.setattr("whyserve.workflows.concepts.fitting._FACTORISED_VALUES", 1)

    def peak(count):
        data = write_npz(spotted(count), tmp_path / "data.npz")
        tracemalloc.start()
        invoke("concepts", data, "--model", spots_folder, "--out", tmp_path / "out", "--count=2", "--overwrite")
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(100)  # Imports take memory too.
    assert peak(1500) - peak(100) < 0.3 * 1400 * 48**2
    assert open_bundle(tmp_path / "out").manifest.concepts.fitted_images == 40


class ReadsItsBatchSize(nn.Module):
    def __init__(self):
        super().__init__()
        self.features, self.head = nn.Sequential(nn.Conv2d(3, 4, 16, 16), nn.ReLU()), nn.Linear(64, 3)

    def forward(self, x):
        return self.head(self.features(x).reshape(x.shape[0], -1))


@pytest.fixture(scope="module")
def colour_bars(tmp_path_factory):
    return write_folders(bars(120, networks.SIZE), tmp_path_factory.mktemp("bars"))


@pytest.mark.parametrize("family", ["densenet", "convnext", "vit", "swin", "reads its batch size", "fixed batch"])
def test_an_import_with_data_has_concepts_that_account_for_its_logits(family, colour_bars, tmp_path):
    torch.manual_seed(0)
    module = networks.build(family) if family in networks.FAMILIES else ReadsItsBatchSize().eval()
    if family == "fixed batch":
        graph = networks.export(module, tmp_path / "model.onnx", (8, 3, 64, 64))
        invoke("import", graph, *AS_IT_IS_FLAGS, "--out", tmp_path / "out", "--data", colour_bars, "--concepts=8")
        model = whyserve.load(tmp_path / "out")
    else:
        model = whyserve.from_torch(module, size=64, channels=3, labels=list("abc"), data=colour_bars, **AS_IT_IS)
    assert model.description.concepts.readout == ("linear" if family == "vit" else "network")
    images = bars(12, networks.SIZE, seed=5).images
    expected = networks.Logits(module)(torch.tensor(images / 255).float()).detach().numpy()
    explained = [[total(each.concepts) for each in model.explain(images, target=at, **ALONE)] for at in range(3)]
    assert r2_score(expected, np.transpose(explained), multioutput="variance_weighted") > 0.7


def test_a_server_returns_the_concepts_of_python_in_json_and_as_arrays(server, tiny, bar):
    expected, route = tiny.explain(bar, concepts=2, **ALONE), "/explain?model=tiny&concepts=2&methods=none&fusion=none"
    found = whyserve.ExplainResult.model_validate_json(server.http.post(route, content=encode(bar)).content).concepts
    answer = server.http.post(route, content=encode(bar), headers={"Accept": "application/x-npz"}).content
    for ours, theirs in zip(expected.concepts.items, found.items, strict=True):
        assert theirs.contribution == pytest.approx(ours.contribution, abs=1e-4)
        np.testing.assert_array_equal(np.load(io.BytesIO(answer))[f"concepts/{ours.index}"], theirs.values)
    figure = server.http.post(route, content=encode(bar), headers={"Accept": "image/png"}).content
    assert Image.open(io.BytesIO(figure)).width > 1000
