"""What a foreign graph's scores are, and the head that makes logits of them."""

from typing import NamedTuple

import numpy as np
import torch
from onnx import GraphProto
from torch import Tensor, nn

from whyserve.core.errors import ConfigurationError
from whyserve.core.types import Floats, TaskName
from whyserve.workflows.importing.rewriting import VIEWS, WEIGHTED, upstream
from whyserve.workflows.importing.settings import ImportSettings
from whyserve.workflows.importing.signature import regression

_TINY = 1e-30
# What may follow the last weights and leave logits.
_UNBOUNDED = VIEWS | WEIGHTED | {
    *("Add", "Relu", "BatchNormalization", "GlobalAveragePool", "GlobalMaxPool", "AveragePool", "ReduceMean"),
    *("Constant", "Shape", "Gather", "Slice", "Concat"),
}  # fmt: skip


class Meaning(NamedTuple):
    task: TaskName
    probabilities: bool  # else logits


def meaning_of(scores: Floats, graph: GraphProto, output: str, settings: ImportSettings) -> Meaning:
    """From [N, K] scores of random images, and the operators after the graph's last weights."""
    if settings.task == "regression":
        return Meaning("regression", False)
    ending = {node.op_type for node in upstream(graph, output, {*WEIGHTED, "Shape"})}
    are_bounded, several = scores.min() >= 0 and scores.max() <= 1, scores.shape[1] > 1
    sum_to_one = are_bounded and several and np.allclose(scores.sum(1), 1, atol=5e-2) and not ending <= _UNBOUNDED
    by_sigmoid = are_bounded and "Sigmoid" in ending and "Softmax" not in ending
    if settings.output_kind == "probabilities" and not are_bounded:
        raise ConfigurationError("The graph's scores leave [0, 1], so they are not probabilities. Check --output-kind.")
    if by_sigmoid or settings.output_kind == "probabilities" or (sum_to_one and not settings.output_kind):
        independent = by_sigmoid or not (sum_to_one or np.allclose(scores.sum(1), 1, atol=5e-2))
        task: TaskName = "multi_label" if independent else "single_label"
        if not several:
            return Meaning(settings.implied_task or "single_label", True)
        if settings.implied_task not in (None, task):
            what = "are independent, as a sigmoid's" if independent else "sum to 1, as a softmax's"
            raise ConfigurationError(f"The graph's probabilities {what}, so its task is {task}. Leave out --task.")
        return Meaning(task, True)
    if are_bounded and not settings.output_kind and not ending <= _UNBOUNDED:
        raise ConfigurationError(
            "The graph's scores lie in [0, 1], but come from no softmax or sigmoid. Say what they are with "
            "--output-kind."
        )
    check_not_regression(scores, settings)
    return Meaning(settings.implied_task or "single_label", False)


def check_not_regression(scores: Floats, settings: ImportSettings) -> None:
    """Of a network's raw [N, K] scores. Ages, sizes and grades are positive, and a logit lies around 0."""
    if scores.shape[1] == 1 and scores.min() > 1 and not settings.vouches_for_classifier:
        raise regression(f"its one score is {scores.min():.3g} or more for every test pattern")


class Logits(nn.Module):
    """A graph's scores as logits, from which the task gets the graph's own probabilities."""

    def __init__(self, meaning: Meaning, count: int) -> None:
        super().__init__()
        self.meaning = meaning
        self.is_binary = count == 1 and meaning.task == "single_label"  # one score, for the second of two classes

    def forward(self, scores: Tensor) -> Tensor:
        if self.meaning.probabilities:
            present, absent = scores.clamp(min=_TINY).log(), (1 - scores).clamp(min=_TINY).log()
            scores = present - absent if self.is_binary or self.meaning.task == "multi_label" else present
        return torch.cat([-scores, scores], 1) if self.is_binary else scores
