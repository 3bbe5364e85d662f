"""Tasks, one file each: what a model's outputs mean. No other module turns logits into answers or a loss."""

from collections.abc import Sequence

from whyserve.core.types import TaskName, Values
from whyserve.model.tasks.base import Classification, Described, Task
from whyserve.model.tasks.multi_label import MultiLabel
from whyserve.model.tasks.regression import Regression
from whyserve.model.tasks.single_label import SingleLabel

__all__ = ["TASKS", "Classification", "Task", "classification_of", "task_for", "task_of"]

TASKS: dict[TaskName, type[Task]] = {task.name: task for task in (SingleLabel, MultiLabel, Regression)}


def task_of(model: Described) -> Task:
    return TASKS[model.task].of(model)


def classification_of(model: Described) -> Classification:
    """For a caller that has already refused any other kind of model."""
    task = task_of(model)
    assert isinstance(task, Classification)
    return task


def task_for(labels: Sequence[str], truth: Values) -> Task:
    """The task that a data set's labels ask of a model."""
    return next(found for task in TASKS.values() if (found := task.for_truth(labels, truth)))
