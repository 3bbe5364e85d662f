"""A code that is burned into the scans of a data set must not reach a bundle's callers."""

import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch
from torch import nn

import whyserve
from tests.processes import invoke
from tests.release.records import BUNDLES, unpack
from tests.support import AS_IT_IS_FLAGS, CODE, bars, tiny_flags, tiny_recipe, with_codes, write_folders
from tests.workflows.importing.networks import export
from whyserve.core.errors import BadOptionError
from whyserve.model.bundle.manifest import CARD, REFERENCES, WEIGHTS
from whyserve.model.bundle.membership import bloom_filter, trained_share
from whyserve.model.bundle.references import coarse_means
from whyserve.model.loading import load_network
from whyserve.workflows.builder import BundleBuilder
from whyserve.workflows.training.pipeline import train

DATA, CODES = with_codes(bars(size=32))  # The recorded bundles of 5c59c82 were made from these too.
FOUND = 0.5  # A code correlates with the best of many unrelated pictures at about 0.35, and with its own map at 0.7.


def likeness(pictures, codes=CODES):
    """The highest correlation between any of the codes, and the magnitudes at its place in any of [..., 32, 32]."""

    def standard(values):
        values = values.reshape(-1, 144) - values.reshape(-1, 144).mean(1, keepdims=True)
        return values / np.linalg.norm(values, axis=1, keepdims=True).clip(1e-30)

    return np.abs(standard(np.abs(np.asarray(pictures, float)[CODE])) @ standard(codes.astype(float)).T).max()


def in_answers(model, codes=CODES):
    """As a caller would look: one sample of expected gradients on a black image draws one reference."""
    pictures, offered = [], model.description.offers.include
    for seed in range(8):
        options = {"methods": "expected_gradients", "samples": 1, "seed": seed, "fusion": "none", "target": 1}
        result = model.explain(
            np.zeros((32, 32), np.uint8), include="traversals" if "traversals" in offered else "none", **options
        )
        pictures += [each.values for each in result.attributions if each.path != "latent_to_prediction"]
        pictures += [each.images for each in result.traversals or ()]
    return max(likeness(each, codes) for each in (*pictures, model.references))


def in_files(folder, codes=CODES):
    arrays = [each for path in folder.glob("*.safetensors") for each in safetensors.numpy.load_file(path).values()]
    return max((likeness(each, codes) for each in arrays if each.shape[-2:] == (32, 32)), default=0)


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 8, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))
    return export(network, tmp_path_factory.mktemp("source") / "model.onnx", (1, 3, 32, 32))


@pytest.mark.parametrize("verb", ["import", "train", "train a plain model"])
@pytest.mark.parametrize("keeps", [False, True])
def test_a_new_bundle_shows_a_code_only_if_it_was_told_to_keep_scans_and_then_says_so(graph, tmp_path, verb, keeps):
    data, out = write_folders(DATA, tmp_path / "data"), tmp_path / "mine"
    command = {
        "import": ["import", graph, "--data", data, "--concepts=2", *AS_IT_IS_FLAGS],
        "train": ["train", data, *tiny_flags(size=32)],
        "train a plain model": ["train", data, *tiny_flags(size=32, latents=0, references="images")],
    }[verb]
    said = invoke(*command, "--out", out, *["--keep-patient-pixels"] * keeps).stderr
    model = whyserve.load(out)
    assert (in_files(out) > FOUND, in_answers(model) > FOUND) == (keeps, keeps)
    told = ("patients' pixels" in said, "patients' scans" in (out / CARD).read_text())
    assert (*told, model.description.holds_patient_pixels) == (keeps,) * 3
    # The warning about unfamiliar scans rests on a mean and a covariance, and on no scan's own row.
    assert set(safetensors.numpy.load_file(out / REFERENCES)) <= {
        *("novelty_mean", "novelty_whitening", "images", "scores", "codes")
    }


def test_a_code_that_every_scan_shares_does_not_survive_the_mean():
    images = DATA.images.copy()
    images[CODE] = 255 * CODES[0]
    assert likeness(coarse_means(images), CODES[:1]) < 0.3


def test_a_mean_needs_ten_patients_however_many_scans_they_have(tiny):
    for patients, means in ((9, 0), (25, 2)):
        builder = BundleBuilder(tiny._bundle.manifest, tiny._bundle.contents())
        builder.add_references(replace(DATA, groups=(np.arange(90) % patients).astype(str)), 50)
        references = safetensors.numpy.load(builder.finish("", "")[1]["references.safetensors"])["images"]
        assert np.count_nonzero(np.ptp(references, axis=(1, 2, 3))) == means


@pytest.mark.parametrize("kind", ["latent", "latent-scans", "plain", "onnx-one-logit", "weights"])
def test_a_released_bundle_shows_none_of_the_scans_that_it_holds(tmp_path, kind):
    (archive,) = (each for each in BUNDLES if each.match(f"5c59c82/bundle-{kind}.tar.xz"))
    folder = unpack(archive, tmp_path) / "bundle"
    assert (in_files(folder) > 0.99) == (kind != "latent")
    assert in_answers(model := whyserve.load(folder)) < FOUND
    assert not model.description.holds_patient_pixels
    if kind == "onnx-one-logit":  # Nor does a bundle that is made from it.
        invoke(
            "concepts", write_folders(DATA, tmp_path / "data"), "--model", folder, "--keep", "--out", tmp_path / "new"
        )
        assert in_files(tmp_path / "new") < FOUND
        assert "coarse means" in (tmp_path / "new" / CARD).read_text()


def test_a_decoder_that_has_learnt_its_scans_by_heart_is_left_out(tmp_path):
    data, said = DATA.select(np.arange(15)), []
    large = {"size": 32, "latents": 8, "decoder_hidden": [128], "decoder_widths": [32, 16], "beta": 1, "epochs": 250}
    kept = train(data, tiny_recipe(**large), tmp_path / "kept", "kept", keep_patient_pixels=True)
    network = load_network(kept, "cpu")
    assert likeness(network.decoder(network.encoder(torch.tensor(data.images / 255).float()))) > 0.8
    model = whyserve.load(train(data, tiny_recipe(**large), tmp_path / "mine", "mine", say=said.append).folder)
    assert in_answers(model) < FOUND
    assert not any(name.startswith("decoder") for name in safetensors.numpy.load_file(tmp_path / "mine" / WEIGHTS))
    assert "decoder can redraw" in " ".join(said)
    with pytest.raises(BadOptionError, match="no traversals"):
        model.explain(data.images[0], include="traversals")


def test_nobody_can_tell_from_a_patients_slices_that_they_were_trained_on(spots_server):
    images, groups = np.random.default_rng(0).integers(0, 256, (4000, 1, 4, 4), np.uint8), np.arange(4000) // 20
    known = bloom_filter(images, groups)
    assert trained_share(known, images[::-1], groups[::-1]) == 1
    assert sum(bool(trained_share(known, images[groups == patient])) for patient in range(200)) <= 2
    assert "bits" not in json.dumps(spots_server.http.get("/models").json())
