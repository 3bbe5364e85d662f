"""What either way of fitting a classifier to a backbone gives."""

from typing import NamedTuple

from torch import Tensor

from whyserve.core.types import Floats, Indices
from whyserve.workflows.training.loop import Point
from whyserve.workflows.training.pretrained.pooling import AttentionPooling, Linear


class Fitted(NamedTuple):
    pooling: AttentionPooling
    classifier: Linear  # from the pooled features to the logits, on the scale of the task's loss
    pooled: Tensor  # of some training images, [N, features]
    strata: Indices  # [N], of those
    curves: list[Point]
    # Rows of the training data, and their logits from the models that did not train on them.
    cross_validated: tuple[Indices, Floats] | None = None
