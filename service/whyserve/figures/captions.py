"""The words that several figures share."""

from whyserve.schema.results import ConceptContribution, ExplainResult, PredictResult, Scores

_WORTH_NAMING = 0.1  # of all that speaks the same way


def headline(result: ExplainResult) -> str:
    return _answer(result) + _reason(result)


def concept_name(item: ConceptContribution) -> str:
    return item.name or f"unnamed concept c{item.index}"


def _reason(result: ExplainResult) -> str:
    """The concept that speaks most for an answer, or most against a class that is not the answer."""
    concepts, prediction = result.concepts, result.prediction
    if concepts is None or any(each.code == "poor_concepts" for each in result.warnings):
        return ""
    sign = 1 if result.target in ([prediction.label] if prediction.findings is None else prediction.findings) else -1
    strongest = max(concepts.items, key=lambda each: sign * each.contribution)
    parts = [concepts.others, concepts.remainder, *(each.contribution for each in concepts.items)]
    if (share := sign * strongest.contribution / (sum(max(0, sign * part) for part in parts) or 1)) < _WORTH_NAMING:
        return ""
    if sign < 0:
        return f", against which {concept_name(strongest)} speaks most"
    return f", {'mostly' if share > 0.5 else 'partly'} because of {concept_name(strongest)}"


def _answer(result: ExplainResult) -> str:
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


def frames_line(result: PredictResult) -> str:
    """Empty unless the image is one frame of many. It counts from 1, as viewers do."""
    if result.frame_count is None:
        return ""
    if result.frames is None:
        which = f"Frame {result.provenance.options['frame'] + 1}" if isinstance(result, ExplainResult) else "One frame"
        return f"{which} of {result.frame_count} only. The others were not assessed."
    agreeing = sum(
        result.prediction.label in (each.findings or [each.label] * (each.findings is None)) for each in result.frames
    )
    return (
        f"Key frame {(result.frame or 0) + 1} of {result.frame_count}. The answer is for all of them; "
        f"{agreeing} show {result.prediction.label}."
    )


def crop_line(result: ExplainResult) -> str:
    return " It did not see the darkened margins." if result.geometry.crop else ""


def model_line(result: ExplainResult) -> str:
    return f"Model {result.model.name}, version {result.model.version}.{crop_line(result)}"


def scores_line(scores: Scores) -> str:
    return f"insertion {scores.insertion:.2f}, deletion {scores.deletion:.2f}, IROF {scores.irof:.2f}"
