import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import whyserve
from tests.processes import invoke
from tests.support import spotted, write_npz
from tests.tissue import PLAIN_TO_SEE, tissue, truth, with_shortcut
from whyserve.workflows.audit.run import audit


def audited(model, data, out, **options):
    return audit(model, model.description, data, out, **options)


def test_text_is_one_finding_with_its_true_effect_and_the_features_that_carry_it(texted, tmp_path):
    data = with_shortcut(tissue(150, seed=1, size=PLAIN_TO_SEE))
    path = write_npz(data, tmp_path / "data.npz", site=np.where(data.labels == 2, "<b>East", "West"))
    printed = invoke("audit", path, "--model", texted, "--out", tmp_path).stdout
    report, page = json.loads((tmp_path / "audit.json").read_text()), (tmp_path / "audit.html").read_text()
    (finding,) = report["findings"]
    assert (finding["number"], finding["kind"], finding["label"]) == (1, "marker", "dark")
    assert finding["effect"] == pytest.approx(truth(whyserve.load(texted))[0], abs=0.15)
    assert (finding["column"], finding["level"]) == ("site", "<b>East")
    assert (
        finding["concepts"]
        == report["concept_suspects"]
        == [each["index"] for each in report["concepts"]][: len(finding["concepts"])]
    )
    assert sum(finding["concept_shares"]) > 0.5
    assert sum(finding["latent_shares"]) > 0.7
    assert {(each["before"] == "dark", each["after"]) for each in finding["examples"]} == {(False, "dark")}
    assert f"Finding 1 (marker): {finding['summary']}" in printed
    assert page.index("A marker speaks for dark") < page.index("The whole model")
    assert (page.count("The same scan with the shortcut"), "<b>East" in page) == (4, False)


def test_the_same_model_has_no_finding_in_scans_without_text(texted, tmp_path):
    report = audited(whyserve.load(texted), tissue(60, seed=1), tmp_path)
    assert (report.findings, report.suspects, report.concept_suspects) == ([], [], [])
    assert "No shortcut was found" in (tmp_path / "audit.html").read_text()


def test_a_marker_that_the_model_ignores_is_listed_and_is_no_finding(tmp_path):
    layer = torch.nn.Linear(48 * 48, 3)
    layer.weight.data, layer.bias.data = torch.zeros(3, 48, 48), torch.tensor([0.0, -9, -0.4])
    layer.weight.data[2, 0, 0], layer.weight.data = 1, layer.weight.data.flatten(1)  # It reads one corner.
    module, data = torch.nn.Sequential(torch.nn.Flatten(), layer), with_shortcut(tissue(60))
    model = whyserve.from_torch(module, size=48, channels=1, labels=data.classes, mean=0, std=1, unchecked=True)
    report = audited(model, data, tmp_path)
    assert (report.findings, [(each.kind, each.effect) for each in report.unused]) == ([], [("marker", 0)])


@pytest.mark.extended
def test_a_site_whose_scans_are_miscalled_is_a_finding_and_the_concepts_measures_are_the_models(spots, tmp_path):
    data = spotted(360).select(np.arange(180))
    is_east = (data.labels == 1) | (np.arange(180) % 18 < 2)
    # A third of the scans without a lesion are from the east, where something that no probe imitates looks like one.
    data.images[is_east & (data.labels == 0)] = spotted(60, seed=3).images[np.arange(60) // 2 % 3 == 1]
    data = replace(data, metadata={"site": np.where(is_east, "east", "west")})
    report = audited(spots, data, tmp_path, training_images=spots._bundle.manifest.training_images)
    (finding,) = report.findings
    assert (finding.kind, finding.label, finding.level) == ("metadata", "bright", "east")
    assert finding.effect == pytest.approx(1, abs=0.1)
    assert "are the model&#39;s training images" in (tmp_path / "audit.html").read_text()
    first = report.concepts[0]
    assert first.index == finding.concepts[0]
    results = spots.explain(data.images, methods="none", fusion="none", concepts=99)
    items = [next(each for each in result.concepts.items if each.index == first.index) for result in results]
    without = np.argmax([each.logits_without for each in items], 1)
    assert first.changed_predictions == np.sum(without != [each.prediction.index for each in results])
    assert first.removed.accuracy == pytest.approx(np.mean(without == data.labels))


def test_a_class_of_too_few_patients_is_named_as_not_searched(texted, tmp_path):
    report = audited(whyserve.load(texted), tissue(12), tmp_path)
    assert any("No shortcut was looked for in none, bright, dark" in each for each in report.caveats)
