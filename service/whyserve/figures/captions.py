"""The words that several figures share."""

from whyserve.schema.results import ExplainResult, Scores


def headline(result: ExplainResult) -> str:
    label, findings = result.prediction.label, result.prediction.findings
    if findings is not None:
        listed = ", ".join(_with_chance(result, name) for name in findings)
        text = f"Findings: {listed}" if findings else "No finding reaches its threshold"
        explained = result.target if result.target in findings else _with_chance(result, result.target)
        return f"{text}. Explained: {explained}"
    text = f"Prediction: {_with_chance(result, label)}"
    return text if result.target == label else f"{text}. Explained: {result.target}"


def _with_chance(result: ExplainResult, label: str) -> str:
    return f"{label} ({result.prediction.probabilities[label]:.1%})"


def crop_line(result: ExplainResult) -> str:
    return " It did not see the darkened margins." if result.geometry.crop else ""


def model_line(result: ExplainResult) -> str:
    return f"Model {result.model.name}, version {result.model.version}.{crop_line(result)}"


def scores_line(scores: Scores) -> str:
    return f"insertion {scores.insertion:.2f}, deletion {scores.deletion:.2f}, IROF {scores.irof:.2f}"
