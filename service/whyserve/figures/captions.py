"""The words that several figures share."""

from whyserve.schema.results import ExplainResult, Scores


def headline(result: ExplainResult) -> str:
    label = result.prediction.label
    text = f"Prediction: {label} ({result.prediction.probabilities[label]:.1%})"
    return text if result.target == label else f"{text}. Explained: {result.target}"


def model_line(result: ExplainResult) -> str:
    return f"Model {result.model.name}, version {result.model.version}."


def scores_line(scores: Scores) -> str:
    return f"insertion {scores.insertion:.2f}, deletion {scores.deletion:.2f}, IROF {scores.irof:.2f}"
