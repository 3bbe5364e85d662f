import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch
from torch import nn

import whyserve
from tests.backbones import backbone_recipe, saved_backbone
from tests.processes import invoke
from tests.support import AS_IT_IS, spots_recipe, write_npz
from tests.tissue import CLASSES, PLAIN_TO_SEE, TEXT, tissue, truth, with_shortcut
from tests.volumetric import balls_recipe
from whyserve.core.errors import BundleError, ConfigurationError, DataError
from whyserve.core.types import silent
from whyserve.datasets.split import Split
from whyserve.model.bundle.manifest import WEIGHTS
from whyserve.model.bundle.reading import HeldBundle, open_bundle
from whyserve.workflows.audit.report import read_report
from whyserve.workflows.repair import budget, run, stages
from whyserve.workflows.repair.built_in import TunableBuiltIn
from whyserve.workflows.repair.rebuilding import Rebuilder
from whyserve.workflows.repair.run import repair
from whyserve.workflows.training import memorisation
from whyserve.workflows.training.pipeline import train

DATA = with_shortcut(tissue(360, size=PLAIN_TO_SEE))


@pytest.fixture(scope="module", autouse=True)
def fewer_steps():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budget, "_MOST_STEPS", 400)
        yield


@pytest.fixture(scope="module")
def root(texted, tmp_path_factory):
    """The data, and a parent whose every concept has a name."""
    root = tmp_path_factory.mktemp("repair")
    shutil.copytree(texted, root / "parent")
    names = [f"{at}=concept {at}" for at in range(len(open_bundle(texted).manifest.concepts.items))]
    invoke("name-concepts", root / "parent", *names)
    invoke(
        "audit", write_npz(DATA, root / "data.npz"), "--model", root / "parent", "--out", root / "audit", "--images=90"
    )
    return root


def repairing(root, *flags, out="child"):
    return invoke("repair", root / "data.npz", "--model", root / "parent", "--out", root / out, *flags)


def test_a_repair_ends_the_true_effect_wins_back_the_accuracy_and_makes_a_whole_bundle(root):
    done = repairing(root, "--audit", root / "audit", "--finding=1")
    parent, child = whyserve.load(root / "parent"), whyserve.load(root / "child")
    (effect, accuracy), (left, regained) = truth(parent), truth(child)
    assert (effect > 0.5, left < 0.1, regained > accuracy + 0.15) == (True, True, True), (accuracy, regained)
    described, proof = child.description, child.description.metrics["repair"]
    assert (described.parent.name, described.parent.version) == (parent.name, parent.version)
    assert (proof["effects"][0]["before"], proof["effects"][0]["after"]) == pytest.approx((effect, left), abs=0.2)
    assert "{before:.3f} before, {after:.3f} after".format(**proof["effects"][0]) in done.stdout
    assert "## Repair" in (root / "child/MODEL_CARD.md").read_text()
    assert described.calibration != parent.description.calibration
    assert (described.warns_out_of_distribution, described.holds_patient_pixels) == (True, False)
    kept = {each.name for each in described.concepts.items} - {None}
    lost = {each.name for each in parent.description.concepts.items} - kept
    assert all(name in done.stderr for name in lost)
    assert child.explain(DATA.images[0], include="traversals").traversals
    flags = ["--model", root / "child", "--part=test", "--images=0", "--out", root / "scores.json"]
    invoke("evaluate", root / "data.npz", *flags)
    scores = json.loads((root / "scores.json").read_text())
    assert (scores["accuracy"]["accuracy"], scores["training_share"]) == (described.metrics["test"]["accuracy"], 0)


def test_no_held_out_patient_is_trained_on_and_a_worse_model_is_not_written(root, monkeypatch):
    def ruin(stage, *_):
        stage.weights[-2].zero_()

    def spy(network, data, rows, shortcuts, *rest):
        seen.extend([set(data.groups[rows]), shortcuts[0].donors])
        return encode(network, data, rows[:32], shortcuts, *rest)

    seen, encode = [], run.encoded_pairs
    monkeypatch.setattr(stages, "tune", ruin)
    monkeypatch.setattr(run, "encoded_pairs", spy)
    done = repairing(root, out="worse")
    assert (done.exit_code, (root / "worse").exists()) == (3, False)
    assert re.search("is worse: its fair accuracy .* Nothing was written", done.stderr)
    split = run.as_split_for_repair(DATA, open_bundle(root / "parent").manifest)
    donors = DATA.groups[DATA.balanced_rows(600, 0)[list(seen[1])]]
    assert set(donors) <= seen[0] == set(split.groups[split.parts == "train"])


@pytest.mark.parametrize(
    ("references", "gap", "keep", "has_decoder"),
    [("decoded", 0, False, True), ("decoded", 1, False, False), ("scans", 0, False, False), ("scans", 1, True, True)],
)
def test_a_new_head_passes_on_no_decoder_that_may_redraw_scans(texted, monkeypatch, references, gap, keep, has_decoder):
    monkeypatch.setattr(memorisation, "memorisation_gap", lambda *_: gap)
    parent, cpu = open_bundle(texted), torch.device("cpu")
    manifest = parent.manifest.model_copy(update={"references": references})
    parent, limits = HeldBundle(texted, manifest, "", parent.contents()), budget.Budget.of(manifest, cpu)
    data = run.as_split_for_repair(DATA, manifest)
    rebuilder = Rebuilder(parent, Split.of(data, data.parts), limits, keep, "cpu", silent, print)
    built = rebuilder.calibrated(TunableBuiltIn(parent, cpu, limits.largest_stage), False, "child")
    weights = safetensors.numpy.load(built.files[WEIGHTS])
    assert built.manifest.has_decoder == any(name.startswith("decoder") for name in weights) == has_decoder


@pytest.mark.parametrize(
    ("flags", "error", "cause"),
    [
        (["--finding=1"], ConfigurationError, "Give its folder with --audit"),
        (["--audit={}/audit", "--finding=0"], ConfigurationError, "numbered from 1 to 1"),
        (["--audit={}/parent/manifest.json"], ConfigurationError, "is not an audit"),
        (["--by=site"], DataError, "no metadata column 'site'"),
        (["--out={}/parent", "--overwrite"], ConfigurationError, "Choose another --out"),
    ],
)
def test_a_wrong_request_is_refused_by_its_cause(root, flags, error, cause):
    with pytest.raises(error, match=cause):
        repairing(root, *(each.format(root) for each in flags), out="refused")


def test_data_that_cannot_teach_a_repair_is_refused(root, tmp_path):
    def attempt(data, **options):
        repair(open_bundle(root / "parent"), data, tmp_path / "out", "out", **options)

    with pytest.raises(DataError, match="do not show finding 1"):
        attempt(tissue(180), audit=read_report(root / "audit"))
    with pytest.raises(DataError, match="nothing to repair"):
        attempt(tissue(180))
    with pytest.raises(DataError, match="no balance can tell"):
        attempt(replace(DATA, metadata={"site": (DATA.labels == 1).astype(str)}), by=["site"])
    with pytest.raises(DataError, match="'bright', so the repaired model would forget it"):
        attempt(DATA.select(DATA.labels != 1))
    with pytest.raises(DataError, match="Add patients"):
        attempt(tissue(24))
    with pytest.raises(BundleError, match="has no gradients"):
        run.check_repairable(open_bundle(root / "parent").manifest.model_copy(update={"architecture": None}))


def test_balancing_by_a_column_weakens_what_goes_with_it(texted, tmp_path):
    clean = tissue(480, seed=5, size=PLAIN_TO_SEE)
    is_east = np.where(clean.labels == 2, np.arange(480) % 24 >= 6, np.arange(480) % 24 < 6)
    data = replace(TEXT.plant(clean, np.flatnonzero(is_east), 0), metadata={"Site": np.where(is_east, "east", "west")})
    proof, bundle = repair(open_bundle(texted), data, tmp_path / "out", "out", by=["site"])
    (east,) = (each for each in proof.effects if each.name == "The effect of Site = east, for dark")
    assert east.before > 0.5 > 0.2 > east.after
    assert proof.failure is None, proof
    assert truth(whyserve.load(bundle.folder))[0] < 0.2
    assert bundle.manifest.training_images is None  # The parent's filter does not know these scans.


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.inner = nn.Conv2d(1, 8, 4, 2), nn.Sequential(nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1))
        self.last = nn.Sequential(nn.ReLU(), nn.Conv2d(8, 12, 4, 2), nn.ReLU(), nn.AdaptiveMaxPool2d(1))
        self.classifier = nn.Linear(12, 3)

    def forward(self, images):
        features = self.first((images - 0.4) * 8)
        return self.classifier(self.last(features + self.inner(features)).flatten(1))


def imported(folder):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        optimiser = torch.optim.Adam((module := Residual()).parameters(), 0.01)
        for rows in torch.randint(len(DATA), (100, 16)).numpy():
            optimiser.zero_grad()
            logits = module(torch.tensor(DATA.images[rows] / 255).float())
            nn.functional.cross_entropy(logits, torch.tensor(DATA.labels[rows])).backward()
            optimiser.step()
    whyserve.from_torch(module.eval(), size=48, channels=1, labels=CLASSES, out=folder, **AS_IT_IS)
    return open_bundle(folder), DATA, {}


def pretrained(folder):
    recipe = backbone_recipe(saved_backbone(folder.with_name("backbone")), views=1, channels=1, join_copies="false")
    return train(DATA, recipe, folder, "parent"), DATA, {}


def volumetric(folder):
    data = with_shortcut(tissue(240, size=PLAIN_TO_SEE, shape=(shape := (3, 32, 32))))
    recipe = balls_recipe(
        size=shape, widths=[8, 12], refined_stages=1, channels=1, latents=0, concepts=0, references="images", epochs=6
    )
    return train(data, recipe, folder, "parent"), data, {"shape": shape}


@pytest.mark.parametrize(
    "make", [imported, *(pytest.param(each, marks=pytest.mark.extended) for each in (pretrained, volumetric))]
)
def test_every_kind_of_model_is_repaired_and_still_explains(make, tmp_path):
    parent, data, options = make(tmp_path / "parent")
    proof, bundle = repair(parent, data, tmp_path / "child", "child")
    child = whyserve.load(bundle.folder)
    (effect, accuracy), (left, regained) = (truth(each, **options) for each in (whyserve.load(parent.folder), child))
    assert (effect > 0.3, left < 0.2, regained > accuracy) == (True, True, True), (effect, left, accuracy, regained)
    assert child.description.offers == whyserve.load(parent.folder).description.offers
    assert child.explain(data.images[0]).attributions
    assert proof.fair_accuracy.interval[0] > 0


@pytest.mark.extended
def test_a_multi_label_model_gets_new_thresholds(tmp_path):
    data = replace(DATA, labels=DATA.indicators[:, 1:], classes=CLASSES[1:])
    parent = train(data, spots_recipe(concepts=0, channels=1), tmp_path / "parent", "parent")
    proof, bundle = repair(parent, data, tmp_path / "child", "child")
    assert proof.effects[0].before > 0.5 > 0.15 > proof.effects[0].after
    assert bundle.manifest.thresholds != parent.manifest.thresholds
