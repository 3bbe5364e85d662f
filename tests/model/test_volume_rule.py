from itertools import compress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from whyserve.core.results import Prediction, PredictResult, ResultWarning
from whyserve.model.bundle.manifest import VolumeRule
from whyserve.model.volume_rule import decide, normal_class

LABELS = (".", "a", "b")


def frame(chances, codes=(), **more):
    index = int(np.argmax(chances))
    probabilities = dict(zip(LABELS, chances, strict=True))
    prediction = Prediction(
        label=LABELS[index], index=index, probabilities=probabilities, logits=[], latent=[], latent_names=[], **more
    )
    return PredictResult.model_construct(
        prediction=prediction, warnings=[ResultWarning(code=code, message="") for code in codes]
    )


def verdict(text, normal=".", rule=None):
    """A letter for each frame. A capital is out of distribution, _ is a blank that was called a, and | ends a stack."""
    frames, stacks = [], []
    for stack, part in enumerate(text.split("|")):
        for letter in part:
            chances = np.eye(3)[LABELS.index(letter.lower().replace("_", "a"))] * 0.7 + 0.1
            frames.append(
                frame(chances, ["blank_image"] * (letter == "_") + ["out_of_distribution"] * letter.isupper())
            )
            stacks.append(stack)
    found = decide(frames, stacks, normal, rule)
    return found.prediction.label, found.key, [each.code for each in found.warnings]


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        (".......", (".", 0, [])),
        ("...a...", (".", 0, ["frames_disagree"])),
        ("aa.aa.a", (".", 2, ["frames_disagree", "uncertain"])),
        ("....aaa", ("a", 4, [])),
        ("a...bab.", ("b", 4, ["frames_disagree"])),
        ("....aa|a.....", (".", 0, ["frames_disagree", "uncertain"])),
        (".....a|a.....", (".", 0, ["frames_disagree"])),
        ("___....", (".", 3, [])),
        ("." * 97 + "AAA", (".", 0, ["frames_disagree", "unfamiliar_frames"])),
        ("....AAA", (".", 0, ["frames_disagree", "unfamiliar_frames", "uncertain"])),
        ("..AAAAA", (".", 0, ["frames_disagree", "out_of_distribution"])),
        ("AAAAA", ("a", 0, ["out_of_distribution"])),
        ("....Aaa", ("a", 5, ["unfamiliar_frames"])),
        ("....aaBBa", ("a", 4, ["frames_disagree", "unfamiliar_frames"])),
        ("BBBBaaa...", ("a", 4, ["frames_disagree", "unfamiliar_frames"])),
        (".a", ("a", 1, [])),
        (".a.", (".", 0, ["frames_disagree"])),
    ],
)
def test_the_rule_as_the_manual_gives_it(frames, expected):
    assert verdict(frames) == expected


def test_with_no_normal_class_the_majority_decides_and_says_so():
    assert verdict(".....aaa", normal=None) == (".", 0, ["frames_disagree"])
    assert [normal_class(["CNV", each]) for each in ("NORMAL", "no_tumor", "abnormal")] == ["NORMAL", "no_tumor", None]


@given(st.text(".ab", min_size=5, max_size=30))
def test_a_volume_is_normal_unless_three_neighbours_are_not_and_its_key_frame_agrees(text):
    label, key, _ = verdict(text)
    assert (label != ".") == ("aaa" in text.replace("b", "a"))
    assert text[key] == label


@given(st.text(".abAB_|", min_size=2, max_size=30).filter(lambda text: "a" in text and "." in text))
def test_the_key_frame_is_never_an_unfamiliar_or_a_blank_one(text):
    label, key, _ = verdict(text)
    assert text.replace("|", "")[key] == label


@given(st.text(".ab", min_size=2, max_size=30), st.none() | st.integers(1, 7), st.floats(-3, 9))
def test_two_sure_neighbours_never_leave_a_sure_normal_whatever_the_rule(text, run, threshold):
    rule = run and VolumeRule(normal=".", run=run, threshold=threshold, slope=2, volumes=10)
    label, _, warnings = verdict(text, rule=rule)
    assert ("uncertain" in warnings) == (label == "." and "aa" in text.replace("b", "a"))


def test_a_fitted_rule_gives_the_logistic_function_of_the_strongest_runs_log_odds():
    frames = [frame([1 - each, 0.75 * each, 0.25 * each]) for each in (0.1, 0.95, 0.01, 0.5, 0.9, 0.1)]
    rule = VolumeRule(normal=".", run=2, threshold=np.log(2), slope=2, volumes=10)
    key, prediction, _ = decide(frames, [0] * 6, ".", rule)
    # The run's odds are the root of 1 x 9, so the volume's are (3 / 2) ** 2.
    assert prediction.probabilities == pytest.approx({".": 4 / 13, "a": 0.75 * 9 / 13, "b": 0.25 * 9 / 13}, abs=1e-4)
    assert (key, prediction.label) == (4, "a")


def findings(chances, thresholds, unfamiliar=()):
    """[findings, frames] of probabilities."""
    limits = dict(zip(LABELS, thresholds, strict=True))
    frames = [
        frame(
            row,
            ["out_of_distribution"] * (at in unfamiliar),
            thresholds=limits,
            findings=list(compress(LABELS, row > thresholds)),
        )
        for at, row in enumerate(np.transpose(chances))
    ]
    return decide(frames, [0] * len(frames), None)


def test_unfamiliar_frames_alone_make_no_finding():
    chances = [[0.1] * 40, [0.1] * 37 + [0.9] * 3, [0.1] * 40]
    assert [findings(chances, [0.5] * 3, odd).prediction.findings for odd in ((), (37, 38, 39))] == [["a"], []]


def test_the_key_frame_is_of_the_finding_that_was_found_and_not_of_a_likelier_one():
    key, prediction, _ = findings([[0.7] * 3 + [0.1] * 4, [0.1] * 4 + [0.3, 0.4, 0.3], [0.1] * 7], [0.8, 0.2, 0.5])
    assert (key, prediction.label, prediction.findings, prediction.leading) == (5, ".", ["a"], "a")


def test_each_finding_of_a_multi_label_model_needs_its_own_run():
    chances = np.array([[0.9, 0.1, 0.9, 0.9, 0.1], [0.1, 0.6, 0.8, 0.7, 0.1], [0.2] * 5]).T
    thresholds = dict.fromkeys(LABELS, 0.5)
    frames = [
        frame(row, thresholds=thresholds, findings=[LABELS[at] for at in np.flatnonzero(row > 0.5)]) for row in chances
    ]
    key, prediction, (warning, doubt) = decide(frames, [0] * 5, None)
    assert (key, prediction.findings, prediction.probabilities) == (2, ["a"], {".": 0.1, "a": 0.6, "b": 0.2})
    assert (". in 3" in warning.message, doubt.code) == (True, "uncertain")
