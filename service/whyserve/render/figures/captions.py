"""The words that several figures share."""

from whyserve.core.results import Attribution, ConceptContribution, ExplainResult, PredictResult, Scores, pixel_maps
from whyserve.core.types import split_setting
from whyserve.explain.methods import METHODS

WHOLE_VOLUME = "The answer is for the volume."
_WORTH_NAMING = 0.1  # of all that speaks the same way
_CLEAR_LEAD = 0.05  # in a map's mean score, over a random map's


def headline(result: ExplainResult) -> str:
    """The verdict, what is explained if that is something else, and its main reason."""
    prediction, verdict, target = result.prediction, result.verdict, result.target
    if prediction.values and verdict.status == "sure":
        return verdict.headline + f". Explained: {target}" * (len(prediction.values) > 1)
    if verdict.status != "sure":
        text = f"{verdict.headline}. {verdict.detail.removesuffix('.')}"
    elif prediction.findings is None:
        text = f"Prediction: {prediction.in_words(verdict.headline)}"
    else:
        text = f"Findings: {verdict.headline}" if prediction.findings else verdict.headline
    if prediction.findings is not None:
        text += f". Explained: {target if target in prediction.findings else prediction.in_words(target)}"
    elif target != prediction.label:
        text += f". Explained: {target}"
    return text if verdict.status == "unreliable" else text + _reason(result)


def question(result: ExplainResult) -> str:
    if result.prediction.values:
        return f"What raises {result.target}"
    return f"{'Why' if result.target in result.prediction.answered else 'Why not'} {result.target}"


def caution(result: PredictResult) -> str:
    """The verdict, to stamp on a picture that has no headline. Empty if the answer is sure."""
    return "" if result.verdict.status == "sure" else f"{result.verdict.headline}."


def concept_name(item: ConceptContribution) -> str:
    return item.name or f"unnamed concept c{item.index}"


def _reason(result: ExplainResult) -> str:
    """The concept that speaks most for an answer, or most against a class that is not the answer."""
    concepts, prediction = result.concepts, result.prediction
    if concepts is None or any(each.code == "poor_concepts" for each in result.warnings):
        return ""
    sign = 1 if result.target in prediction.answered else -1
    strongest = max(concepts.items, key=lambda each: sign * each.contribution)
    parts = [concepts.others, concepts.remainder, *(each.contribution for each in concepts.items)]
    if (share := sign * strongest.contribution / (sum(max(0, sign * part) for part in parts) or 1)) < _WORTH_NAMING:
        return ""
    if sign < 0:
        return f", against which {concept_name(strongest)} speaks most"
    return f", {'mostly' if share > 0.5 else 'partly'} because of {concept_name(strongest)}"


def sequences_line(result: ExplainResult) -> str:
    """Empty unless the model takes several sequences."""
    if result.sequences is None:
        return ""
    parts = result.sequences.contributions
    listed = ", ".join(f"{name} {signed(value)}" for name, value in sorted(parts.items(), key=lambda each: -each[1]))
    return f"What each sequence adds to {result.target}: {listed}. The one shown is {next(iter(parts))}."


def signed(value: float) -> str:
    """A part of a logit or of a value, which may be in any units."""
    return f"{value:+,.0f}" if abs(value) >= 1000 else f"{value:+.2f}" if abs(value) >= 0.1 else f"{value:+.2g}"


def frames_line(result: PredictResult) -> str:
    """Empty unless the image is a volume, or one frame of many. It counts from 1, as viewers do."""
    if result.geometry.model.depth:
        has_evidence = isinstance(result, ExplainResult) and (
            result.concepts or any(found.values.max() > 0 for found in pixel_maps(result))
        )
        return WHOLE_VOLUME + " The planes meet at its strongest evidence." * bool(has_evidence)
    if result.frame_count is None:
        return ""
    if result.frames is None:
        which = f"Frame {result.provenance.options['frame'] + 1}" if isinstance(result, ExplainResult) else "One frame"
        return f"{which} of {result.frame_count} only. The others were not assessed."
    shown = result.prediction.leading
    agreeing = sum(shown in ([each.label] if each.findings is None else each.findings) for each in result.frames)
    covered = f"Key frame {(result.frame or 0) + 1} of {result.frame_count}."
    if result.verdict.status == "unreliable":
        return covered
    return f"{covered} The answer is for all of them{'' if result.prediction.values else f'; {agreeing} show {shown}'}."


def crop_line(result: ExplainResult) -> str:
    return " It did not see the darkened margins." if result.geometry.crop else ""


def model_line(result: ExplainResult) -> str:
    return f"Model {result.model.name}, version {result.model.version}.{crop_line(result)}"


def map_title(found: Attribution) -> str:
    """Its plain name, which the viewer also uses."""
    method, setting = split_setting(found.method)
    if found.weights is not None:
        return "Combined"
    title = METHODS[method].title if method in METHODS else ""  # A server may have methods that its client lacks.
    return f"{title}{f' {setting}' * (setting is not None)}" if title else found.method


def map_name(found: Attribution) -> str:
    """Its plain name, and the one to ask for it by."""
    sources = "" if found.weights is None else f" of {len(found.weights)} maps"
    return found.method if (title := map_title(found)) == found.method else f"{title} ({found.method}{sources})"


def scores_line(scores: Scores, with_directions: bool = True) -> str:
    higher, lower = (f" ({word} is better)" * with_directions for word in ("higher", "lower"))
    curves = f"insertion {scores.insertion:.2f}{higher}, deletion {scores.deletion:.2f}{lower}"
    return f"{curves}, IROF {scores.irof:.2f}{higher}"


def trust(result: ExplainResult, found: Attribution) -> tuple[str, bool]:
    """One plain sentence on how far to trust a map, and whether it is in the map's favour."""
    scores, random = found.scores, result.random_scores
    if result.verdict.status == "unreliable":
        return "Do not rely on the map: it explains an answer that is not reliable.", False
    if not found.values.any():
        return "The map is blank: it found nothing in this scan that speaks for the answer.", False
    if not (scores and random):
        return "The map has not been checked against a random one, so take it only as a hint.", False
    if not scores.beats(random):
        return "Do not rely on the map: on this scan, the model follows it no better than a random one.", False
    if scores.mean - random.mean < _CLEAR_LEAD:
        return "Take the map only as a hint: on this scan, the model follows it little better than a random one.", False
    checks = f"beats a random one in {scores.wins(random)} of 3 checks"
    return f"The map {checks}, so it shows what the model used here, which need not be a lesion.", True
