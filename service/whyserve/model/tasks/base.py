"""`Task`: all that depends on what a model's outputs mean. `Classification`: what the tasks with classes share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from whyserve.core.errors import DataError, quoted
from whyserve.core.types import NO_FINDING, Floats, Indices, TaskName, Values
from whyserve.model.bundle.manifest import Calibration
from whyserve.model.metrics.accuracy import Accuracy

if TYPE_CHECKING:
    from torch import Tensor


class Described(Protocol):
    """A manifest, or a model's description."""

    @property
    def task(self) -> TaskName: ...
    @property
    def labels(self) -> Sequence[str]: ...
    @property
    def thresholds(self) -> Sequence[float]: ...
    @property
    def calibration(self) -> Calibration | None: ...
    @property
    def single_score(self) -> bool: ...


class Lead(NamedTuple):
    """One score of a model, beside that of a guess which never looks at the image."""

    name: str
    value: float
    interval: tuple[float, float]
    guess: float
    perfect: float
    how_guessed: str

    def gain(self, value: float) -> float:
        """0 for the guess's score, and 1 for a perfect one."""
        return (value - self.guess) / ((self.perfect - self.guess) or np.inf)

    @property
    def is_sure(self) -> bool:
        return min(map(self.gain, self.interval)) > 0

    def in_words(self) -> str:
        value, low, high, guess = (f"{each:.3g}" for each in (self.value, *self.interval, self.guess))
        return f"{self.name} is {value} ({low} to {high}), where {self.how_guessed} gets {guess}."


class Task(ABC):
    """Logits are a network's raw outputs, [..., labels]. Truth is a data set's labels, with a row for each image."""

    name: ClassVar[TaskName]
    noun: ClassVar[str]  # for its labels
    limit: ClassVar[str]  # of what an answer says, for the model card
    thresholds: tuple[float, ...] = ()
    calibration: Calibration | None = None

    @classmethod
    @abstractmethod
    def of(cls, model: Described) -> Self:
        """The task as a bundle has it."""

    @classmethod
    @abstractmethod
    def for_truth(cls, labels: Sequence[str], truth: Values) -> Self | None:
        """The task that a data set's labels ask for, if they have this task's form."""

    # Answers

    @abstractmethod
    def answer(self, labels: Sequence[str], logits: Floats) -> dict[str, Any]:
        """The fields of one image's `Prediction` that depend on the task."""

    @abstractmethod
    def scores(self, logits: Floats) -> Floats:
        """What an answer gives for each label, in float64: a calibrated probability, or a value."""

    @abstractmethod
    def torch_scores(self, logits: "Tensor") -> "Tensor":
        """`scores` in PyTorch, so that gradients pass through it."""

    # Fitting

    @abstractmethod
    def loss(self, logits: "Tensor", truth: "Tensor") -> "Tensor":
        """The mean over a batch."""

    @property
    def output_scale(self) -> tuple[Floats, Floats] | None:
        """A factor and an offset for each output, if `loss` fits the outputs on another scale than that of answers."""
        return None

    @abstractmethod
    def calibrated(self, logits: Floats, truth: Values) -> Self:
        """The task, with its confidence fitted to these images. The model must not have been trained on them."""

    def tuned(self, logits: Floats, truth: Values) -> Self:
        """The task, with any thresholds chosen on these images."""
        return self

    # Data sets

    @abstractmethod
    def strata(self, truth: Values) -> Indices:
        """[N]: what splits, batches and samples are balanced by."""

    @abstractmethod
    def stratum_name(self, labels: Sequence[str], stratum: int) -> str:
        """For a table's heading."""

    @abstractmethod
    def truth_in_words(self, labels: Sequence[str], row: Values) -> str:
        """One image's."""

    @abstractmethod
    def data_in_words(self, labels: Sequence[str], truth: Values) -> str:
        """What a data set's labels come to."""

    @abstractmethod
    def renumbered(self, truth: Values, places: Sequence[int], count: int) -> Values:
        """The truth for a model of `count` labels, among which the data's own have these places."""

    @abstractmethod
    def check_learnable(self, labels: Sequence[str], truth: Values) -> None:
        """Refuse training images from which some label cannot be learnt."""

    # Measuring

    @abstractmethod
    def is_right(self, logits: Floats, truth: Values) -> NDArray[np.bool_]:
        """[N]: whether an answer is good enough for its maps to be scored."""

    @abstractmethod
    def measure(self, logits: Floats, truth: Values, groups: NDArray[Any] | None) -> BaseModel:
        """How well the logits match the truth, with intervals over its groups."""

    @abstractmethod
    def measured_in_words(self, measured: dict[str, Any]) -> list[str]:
        """What `measure` gave, as a line and any details."""

    @abstractmethod
    def leads(self, labels: Sequence[str], truth: Values, measured: dict[str, Any]) -> list[Lead]:
        """What `measure` gave for this truth, set against guessing."""


class Classification(Task):
    def label(self, logits: Floats) -> Indices:
        """[...]: the class that the answer names."""
        return self._calibrated(logits).argmax(-1)

    def called(self, logits: Floats) -> NDArray[np.bool_]:
        """[..., classes]: those that the answer says are there."""
        return self.label(logits)[..., None] == np.arange(logits.shape[-1])

    def called_in_words(self, labels: Sequence[str], called: NDArray[np.bool_]) -> list[str]:
        """For each row of [N, classes], its label or its list of findings."""
        return ["|".join(labels[at] for at in np.flatnonzero(row).tolist()) or NO_FINDING for row in called]

    def prediction_set(self, logits: Floats) -> list[int] | None:
        """The classes that one image may well be, likeliest first, if the task is calibrated for such a set."""
        if self.calibration is None or (threshold := self.calibration.set_threshold) is None:
            return None
        chances = self.scores(logits)
        return [at for at in np.argsort(-chances, kind="stable").tolist() if chances[at] >= threshold]

    def findings(self, logits: Floats) -> list[int] | None:
        """The classes that one image's answer lists beside its label, if the task has such a list."""
        return None

    def answer(self, labels: Sequence[str], logits: Floats) -> dict[str, Any]:
        index, found, possible = int(self.label(logits)), self.findings(logits), self.prediction_set(logits)
        return {
            "label": labels[index],
            "index": index,
            "probabilities": dict(zip(labels, self.scores(logits).tolist(), strict=True)),
            "prediction_set": None if possible is None else [labels[each] for each in possible],
            "findings": None if found is None else [labels[each] for each in found],
            "thresholds": dict(zip(labels, self.thresholds, strict=False)) or None,
        }

    @abstractmethod
    def indicators(self, truth: Values, count: int) -> Indices:
        """[N, count] of 1, 0 and UNKNOWN."""

    def stratum_name(self, labels: Sequence[str], stratum: int) -> str:
        return (*labels, "none of these")[stratum]

    def truth_in_words(self, labels: Sequence[str], row: Values) -> str:
        return self.called_in_words(labels, self.indicators(row[None], len(labels)) == 1)[0]

    def data_in_words(self, labels: Sequence[str], truth: Values) -> str:
        counts = (self.indicators(truth, len(labels)) == 1).sum(0)
        return ", ".join(f"{name} {count}" for name, count in zip(labels, counts, strict=True))

    def check_learnable(self, labels: Sequence[str], truth: Values) -> None:
        if not (is_seen := (self.indicators(truth, len(labels)) == 1).any(0)).all():
            raise DataError(
                f"Class {quoted(labels[int(is_seen.argmin())])} has no training images. Add some, or remove the class."
            )

    @abstractmethod
    def measure(self, logits: Floats, truth: Values, groups: NDArray[Any] | None) -> Accuracy: ...

    def measured_in_words(self, measured: dict[str, Any]) -> list[str]:
        lines = ["accuracy {accuracy:.4f}, balanced {balanced_accuracy:.4f}, on {images} images".format(**measured)]
        return lines + findings_in_words(measured.get("findings", {}))

    def _calibrated(self, logits: Floats) -> Floats:
        if self.calibration is None:
            return logits.astype(np.float64)
        return logits.astype(np.float64) / self.calibration.temperature + (self.calibration.shifts or 0)

    def _torch_calibrated(self, logits: "Tensor") -> "Tensor":
        if self.calibration is None:
            return logits
        return logits / self.calibration.temperature + logits.new_tensor(self.calibration.shifts or 0)


def findings_in_words(findings: dict[str, Any]) -> list[str]:
    """A line for each `FindingScores`, as a dictionary."""
    titles = {"auc": "AUC", "sensitivity": "sensitivity", "specificity": "specificity"}
    return [
        f"  {name}: "
        + ", ".join(
            "{} {:.3f} ({:.3f} to {:.3f})".format(title, each[key], *each[f"{key}_interval"])
            for key, title in titles.items()
        )
        + f", with {each['positives']} positives"
        for name, each in findings.items()
    ]
