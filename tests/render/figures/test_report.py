import re

import numpy as np
import pytest

from tests.support import ROOT
from whyserve.core.results import Scores, main_map
from whyserve.explain.methods import METHODS
from whyserve.render.figures.canvas import Canvas
from whyserve.render.figures.captions import trust
from whyserve.render.figures.decision import decision_of


@pytest.fixture
def written(monkeypatch, tmp_path):
    """The texts of a result's report, from the top down."""

    def texts(result):
        found, draw = [], Canvas.text
        with monkeypatch.context() as patch:
            patch.setattr(
                Canvas,
                "text",
                lambda self, text, left, top, *rest, **named: (
                    found.append((top, text)) or draw(self, text, left, top, *rest, **named)
                ),
            )
            result.save(tmp_path / "report.png")
        return [text for _, text in sorted(found)]

    return texts


def test_the_main_map_and_its_trust_lead_and_the_others_follow_by_their_plain_names(tiny, bar, written):
    result = tiny.explain(bar)
    texts = written(result)
    text = "\n".join(texts)
    parts = [
        trust(result, main_map(result))[0],
        "Main map: Combined",
        "What adds up",
        "Covered up (occlusion)",
        "latents",
    ]
    assert [text.index(part) for part in parts] == sorted(text.index(part) for part in parts)
    assert re.search(r"insertion [\d.]+ \(higher is better\), deletion [\d.]+ \(lower is better\)", text)
    assert f"whyserve name-concepts MODEL '{result.concepts.items[0].index}=" in text


@pytest.mark.parametrize(
    ("options", "count"), [({}, 3), ({"report_latents": 4}, 4), ({"latents": "0,1,2,3"}, 4), ({"latents": "2"}, 1)]
)
def test_the_latents_that_matter_most_are_drawn_and_all_on_request(tiny, bar, written, options, count):
    result = tiny.explain(bar, methods="integrated_gradients", include="traversals", **options)
    order = np.argsort(-np.abs(decision_of(result).found.values).sum(0)) if count > 1 else [2]
    texts = written(result)
    assert [each for each in texts if re.fullmatch(r"z\d", each)] == [f"z{at}" for at in order[:count]]
    assert "Reconstructions, not the scan" in texts


def test_the_decision_plot_of_some_latents_still_ends_at_the_logits(tiny, bar):
    result = tiny.explain(bar, methods="deeplift", paths="latent_to_prediction")
    lines = decision_of(result).of_only([3, 0]).lines
    assert lines.shape == (3, 4)
    np.testing.assert_allclose(lines[:, -1], result.prediction.logits, atol=1e-3)


@pytest.mark.parametrize(
    ("scores", "words", "is_trusted"),
    [
        ((0.9, 0.1, 0.9), "3 of 3", True),
        ((0.9, 0.1, 0.4), "2 of 3", True),
        ((0.51, 0.49, 0.51), "little better", False),
        ((0.9, 0.6, 0.4), "Do not rely", False),
        (None, "not been checked", False),
    ],
)
def test_the_sentence_on_trust_follows_the_scores(digits, scores, words, is_trusted):
    result = digits.explain(ROOT / "examples/digit-7.png", methods="saliency")
    result.random_scores = Scores(insertion=0.5, deletion=0.5, irof=0.5)
    main_map(result).scores = scores and Scores(**dict(zip(Scores.model_fields, scores, strict=True)))
    sentence, verdict = trust(result, main_map(result))
    assert (words in sentence, verdict) == (True, is_trusted)


def test_no_map_of_an_unfamiliar_image_is_trusted(digits):
    result = digits.explain(np.random.default_rng(0).integers(0, 256, (32, 32), dtype=np.uint8), methods="saliency")
    assert trust(result, main_map(result)) == (
        "Do not rely on the map: it explains an answer that is not reliable.",
        False,
    )


def test_the_viewer_calls_the_maps_as_the_report_does():
    titles = re.findall(
        r'^  (\w+): \["([^"]+)"', (ROOT / "service/whyserve/serving/gateway/viewer/words.js").read_text(), re.M
    )
    assert len(titles) >= 3
    assert titles == [(name, METHODS[name].title) for name, _ in titles]
