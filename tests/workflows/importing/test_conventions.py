"""Hurried imports of a trained network: each is right, or refused with the reading that is."""

import shlex
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import whyserve
from tests.processes import invoke
from tests.support import planted, spotted, write_folders, write_npz
from tests.workflows.importing.networks import export
from whyserve.core.errors import WhyserveError
from whyserve.model.bundle.manifest import CARD, CONCEPTS, REFERENCES

LABELS = "--labels=none,bright,dark"
SCALED = ("--mean=0.449", "--std=0.226")
UNSEEN = spotted(120, seed=1)
X = torch.tensor(UNSEEN.images / 255).float()


def trained(data, loss):
    torch.manual_seed(0)
    layers = (nn.Conv2d(1, 8, 5, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU())
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))
    images, optimiser = (
        (torch.tensor(data.images / 255).float() - 0.449) / 0.226,
        torch.optim.Adam(network.parameters(), 0.03),
    )
    for _ in range(60):
        optimiser.zero_grad()
        loss(network(images), torch.tensor(data.labels)).backward()
        optimiser.step()
    return network.eval()


@pytest.fixture(scope="module")
def network():
    return trained(spotted(120), nn.functional.cross_entropy)


@pytest.fixture(scope="module")
def files(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    return export(network, folder / "model.onnx", (1, 1, 48, 48)), write_folders(UNSEEN, folder / "scans")


@pytest.fixture
def imported(files, tmp_path):
    def imported(*flags, source=files[0], data=files[1], out="mine"):
        invoke(
            "import",
            source,
            "--out",
            tmp_path / out,
            "--concepts=0",
            "--no-choose-maps",
            *["--data", data] * bool(data),
            *flags,
        )
        return whyserve.load(tmp_path / out)

    return imported


def assert_is_the_networks_own(model, network):
    found = [each.prediction.logits for each in model.predict(X[:6])]
    np.testing.assert_allclose(found, network((X[:6] - 0.449) / 0.226).detach(), atol=1e-3)


def test_an_unknown_scaling_is_refused_with_the_usual_choices(imported, network, tmp_path):
    message = "(?s)state it with --mean and --std.*0 to 1: --mean 0 --std 1.*ImageNet's"
    other_classes = write_npz(replace(UNSEEN, classes=("a", "b", "c")), tmp_path / "other.npz")
    for flags, data in (([], None), (["--unchecked"], None), ([], other_classes)):
        with pytest.raises(WhyserveError, match=message):
            imported(LABELS, *flags, data=data)
    with pytest.raises(WhyserveError, match=message):
        whyserve.from_torch(network, size=48, channels=1, labels=UNSEEN.classes)
    with pytest.raises(WhyserveError, match="Give both"):
        imported(LABELS, "--mean=0.449")
    assert not (tmp_path / "mine").exists()


def test_labelled_data_proves_the_scaling_and_the_bundle_keeps_the_accuracy(imported, files, network, tmp_path):
    model = imported("--labels=None,BRIGHT,dark")
    assert_is_the_networks_own(model, network)
    options = {"labels": UNSEEN.classes, "data": files[1], "concepts": 0, "choose_maps": False}
    assert_is_the_networks_own(whyserve.from_torch(network, size=48, channels=1, **options), network)
    right = network((X - 0.449) / 0.226).argmax(1).numpy() == UNSEEN.labels
    assert model.description.metrics["validation"]["balanced_accuracy"] == pytest.approx(right.mean())
    assert f"| validation | 120 | {right.mean():.3f}" in (tmp_path / "mine" / CARD).read_text()


def test_a_few_images_prove_nothing(imported, tmp_path):
    with pytest.raises(WhyserveError, match="do not tell the usual ones apart"):
        imported(LABELS, data=write_folders(UNSEEN.select(np.arange(6)), tmp_path / "few"))


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ([LABELS, "--mean=0", "--std=1"], "--mean 0.449 --std 0.226"),
        (["--labels=dark,none,bright", *SCALED], "--labels none,bright,dark"),
        (["--labels=none,dark,bright", *SCALED], "--labels none,bright,dark"),
        (["--labels=dark,none,bright"], "--mean 0.449 --std 0.226 --labels none,bright,dark"),
        (SCALED, "--labels none,bright,dark"),
    ],
)
def test_a_reading_that_another_beats_is_refused_and_the_advice_is_right(imported, network, tmp_path, flags, advice):
    with pytest.raises(WhyserveError, match=f"with {advice}\n"):
        imported(*flags)
    assert not (tmp_path / "mine").exists()
    assert_is_the_networks_own(model := imported(*flags, *shlex.split(advice)), network)
    assert model.labels == UNSEEN.classes


def test_a_model_near_chance_is_refused_unless_unchecked(imported, tmp_path):
    shuffled = write_npz(
        replace(UNSEEN, labels=np.random.default_rng(0).permutation(UNSEEN.labels)), tmp_path / "x.npz"
    )
    with pytest.raises(WhyserveError, match="near chance"):
        imported(LABELS, *SCALED, data=shuffled)
    assert imported(LABELS, *SCALED, "--unchecked", data=shuffled).description.metrics["validation"]["accuracy"] < 0.5


def test_classes_that_are_numbers_are_the_models_indices(imported, tmp_path):
    numbered = write_npz(UNSEEN, tmp_path / "x.npz", classes=None)
    assert imported(LABELS, data=numbered).description.metrics["validation"]["accuracy"] > 0.9


def test_the_findings_of_a_multi_label_model_are_checked_too(imported, tmp_path):
    network = trained(planted(120), lambda logits, truth: nn.BCEWithLogitsLoss()(logits, truth.float()))
    given = {"source": export(network, tmp_path / "m.onnx", (1, 1, 32, 32))}
    given["data"] = write_npz(planted(90, seed=1), tmp_path / "x.npz")
    with pytest.raises(WhyserveError, match="with --labels Effusion,Mass,Edema"):
        imported("--labels=Mass,Effusion,Edema", "--task=multi_label", *SCALED, **given)
    assert imported("--labels=effusion,mass,edema", "--task=multi_label", *SCALED, **given).description.calibration


class Normalising(nn.Module):
    def __init__(self, network, first):
        super().__init__()
        self.network, self.first = network, first
        self.eval()

    def forward(self, x):
        return self.network(self.first(x))


@pytest.mark.parametrize(
    "first",
    [
        lambda x: (x / 255 - 0.449) / 0.226,
        lambda x: (x - 0.449 * 255) * (1 / (0.226 * 255)),
        lambda x: (x - torch.tensor([0.449]).view(1, 1, 1)) / 0.226,
    ],
)
def test_a_network_that_normalises_its_own_input_carries_its_scaling(network, first):
    model = whyserve.from_torch(Normalising(network, first), size=48, channels=1, labels=UNSEEN.classes)
    assert_is_the_networks_own(model, network)


def test_onnxs_own_metadata_carries_a_scaling(imported, network, tmp_path):
    path = export(
        Normalising(network, lambda x: ((x + 1) / 2).relu().sub(0.449) / 0.226), tmp_path / "m.onnx", (1, 1, 48, 48)
    )
    onnx.helper.set_model_props(graph := onnx.load(path), {"Image.NominalPixelRange": "Normalized_1_1"})
    onnx.save(graph, path)
    assert_is_the_networks_own(imported(LABELS, source=path, data=None), network)


def test_nothing_in_the_bundle_comes_from_the_test_part(imported, tmp_path):
    for name, test_part in (("a", spotted(40, seed=2)), ("b", spotted(60, seed=3))):
        for part, data in {"train": spotted(60), "val": UNSEEN, "test": test_part}.items():
            write_folders(data, tmp_path / f"data-{name}" / part)
        imported(LABELS, *SCALED, "--concepts=3", "--name=same", data=tmp_path / f"data-{name}", out=name)
    for filename in (REFERENCES, CONCEPTS, "manifest.json"):
        assert (tmp_path / "a" / filename).read_bytes() == (tmp_path / "b" / filename).read_bytes()
