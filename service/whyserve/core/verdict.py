"""What an answer amounts to, in words. The viewer, the figures, DICOM and the node all take it from here."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, Field

if TYPE_CHECKING:
    from whyserve.core.results import Prediction

# The warnings that leave an answer with no basis, and how the verdict gives each.
NO_BASIS = {
    "blank_image": "The model sees a blank image.",
    "out_of_distribution": "The model has not learnt from scans like this.",
}
_SURE = 0.6  # Below this probability an answer is unsure, even from a model that gives no warning of its own.
_MOST_NAMED = 3

Status = Literal["sure", "unsure", "unreliable"]


class Verdict(BaseModel):
    status: Status = Field(description="unreliable: the scan is blank or unlike the training data. Use no class.")
    headline: str = Field(description="The answer to show: a class, the findings, the values, or why there is none.")
    detail: str = Field(description="One or two sentences to show below it.")


def percent(share: float) -> str:
    """A probability as a percentage, which is never rounded to 0% or 100%."""
    return ">99.9%" if share > 0.999 else "<0.1%" if share < 0.001 else f"{share:.1%}"


def number(value: float) -> str:
    """A measured value, to four significant digits."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def verdict_of(prediction: "Prediction", codes: Collection[str], is_volume: bool) -> Verdict:
    """`codes` are those of the result's warnings."""
    label, findings, chances = prediction.label, prediction.findings, prediction.probabilities
    listed = prediction.answered
    named = ", ".join(map(prediction.in_words, listed)) or "no finding"
    if cause := next((sentence for code, sentence in NO_BASIS.items() if code in codes), None):
        return Verdict(status="unreliable", headline="No reliable answer", detail=f"{cause} Its guess is {named}.")
    if prediction.values:
        detail = (
            "An interval holds the truth for 90% of scans like those that it was calibrated on."
            if prediction.intervals
            else ""
        )
        detail = "This is the median over the frames." if is_volume else detail or "The model gives no interval."
        return Verdict(status="sure", headline=named, detail=detail)
    if "uncertain" in codes or (findings is None and chances[label] < _SURE):
        possible = (prediction.prediction_set or [])[:_MOST_NAMED]
        choices = " or ".join(possible) if len(possible) > 1 else f"perhaps {', '.join(listed) or named}"
        return Verdict(status="unsure", headline=f"Unsure: {choices}", detail=f"The likeliest is {named}.")
    if findings is not None:
        headline = named if findings else "No finding reaches its threshold"
        return Verdict(status="sure", headline=headline, detail="Each finding is judged by itself.")
    giver = "From its frames together, the model" if is_volume else "The model"
    detail = f"{giver} gives this a probability of {percent(chances[label])}."
    return Verdict(status="sure", headline=label, detail=detail)
