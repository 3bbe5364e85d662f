"""One verdict, and every output that gives it."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.processes import invoke
from tests.support import EXAMPLES, encode
from whyserve.core.results import Prediction
from whyserve.core.verdict import percent, verdict_of
from whyserve.render.figures.captions import headline

NOISE = np.random.default_rng(0).choice(np.uint8([0, 255]), (48, 48))


def prediction(chance, **more):
    chances = {"CNV": chance, "DME": 1 - chance}
    return Prediction(label="CNV", index=0, probabilities=chances, logits=[], latent=[], latent_names=[], **more)


@pytest.mark.parametrize(
    ("answer", "codes", "expected"),
    [
        (prediction(0.995), [], ("sure", "CNV")),
        (prediction(0.995), ["colour_discarded"], ("sure", "CNV")),
        (prediction(0.995), ["out_of_distribution", "uncertain"], ("unreliable", "No reliable answer")),
        (prediction(0.995), ["blank_image"], ("unreliable", "No reliable answer")),
        (prediction(0.55), [], ("unsure", "Unsure: perhaps CNV")),
        (prediction(0.7, prediction_set=["CNV", "DME"]), ["uncertain"], ("unsure", "Unsure: CNV or DME")),
        (prediction(0.55, findings=["DME"]), [], ("sure", "DME (45.0%)")),
        (prediction(0.55, findings=[]), [], ("sure", "No finding reaches its threshold")),
        (prediction(0.55, findings=[]), ["uncertain"], ("unsure", "Unsure: perhaps no finding")),
    ],
)
def test_the_verdict_follows_the_warnings_and_the_probability(answer, codes, expected):
    verdict = verdict_of(answer, codes, False)
    assert (verdict.status, verdict.headline) == expected


@given(st.floats(0, 1))
def test_no_probability_is_printed_as_a_certainty(share):
    assert percent(share) not in ("100.0%", "0.0%")
    assert (percent(0.9996), percent(0.995)) == (">99.9%", "99.5%")


def test_every_output_leads_with_no_reliable_answer(spots, spots_folder, spots_server, tmp_path):
    (scan := tmp_path / "noise.png").write_bytes(encode(NOISE))
    result = spots.explain(scan, preset="quick")
    result.save(tmp_path / "out")
    assert headline(result).startswith("No reliable answer.")
    assert "because of" not in headline(result)
    assert result.plot().get_suptitle().startswith("No reliable answer.")
    assert spots.predict(scan).plot().get_suptitle().startswith("No reliable answer.")
    assert spots.predict([scan]).to_dataframe().verdict.tolist() == ["unreliable"]
    assert invoke("predict", scan, "--model", spots_folder).stdout == f"{scan}\tNo reliable answer\t\n"
    saved = json.loads((tmp_path / "out/result.json").read_text())
    served = spots_server.http.post("/predict", content=scan.read_bytes()).json()
    packed = json.loads(np.load(tmp_path / "out/arrays.npz")["result"].item())
    assert saved["verdict"] == served["verdict"] == packed["verdict"] == result.verdict.model_dump()


def test_a_blank_map_never_beats_a_random_one(digits):
    """With a flattened feature map, Grad-CAM is blank for some classes."""
    options = {"methods": "grad_cam", "paths": "image_to_prediction", "fusion": "none"}
    results = [digits.explain(EXAMPLES[0], target=target, **options) for target in range(10)]
    blank = [each for each in results if not each.attributions[0].values.any()]
    assert blank
    for result in blank:
        assert result.attributions[0].scores == result.random_scores
        assert "no_better_than_random" in [each.code for each in result.warnings]
