"""An evaluation as one HTML page that loads nothing. It shows no image of the data."""

from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from whyserve.core.types import Floats
from whyserve.core.verdict import number
from whyserve.datasets.dataset import Dataset
from whyserve.model.metrics.calibration import Reliability
from whyserve.model.metrics.errors import ValueErrors
from whyserve.model.metrics.findings import UNKNOWN
from whyserve.render.figures.pages import address, page
from whyserve.workflows.evaluation.statistics import speller
from whyserve.workflows.evaluation.subgroups import Subgroup

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from whyserve.workflows.evaluation.run import Evaluation

_MOST_CURVES = 10


def render(evaluation: "Evaluation", scores: Floats, data: Dataset) -> str:
    """`scores` are the model's probabilities or values."""
    plots: dict[str, Any] = {}
    if found := evaluation.diagnostics:
        plots["roc"] = address(_picture(_roc_curves(list(found.classes)[:_MOST_CURVES], scores, data)))
        plots["reliability"] = address(_picture(_reliability_diagram(found.reliability)))
    if evaluation.errors:
        plots["bland_altman"] = {
            name: address(_picture(_bland_altman(data.labels[:, at], scores[:, at], errors)))
            for at, (name, errors) in enumerate(list(evaluation.errors.values.items())[:_MOST_CURVES])
        }
    patients = None if data.groups is None else len(set(data.groups.tolist()))
    values = {
        "evaluation": evaluation,
        "found": found,
        "images": len(data),
        "patients": patients,
        "number": speller(bool(found)),
    }
    return page(
        "whyserve.workflows.evaluation",
        "page.html",
        multi_label=data.is_multi_label,
        figure_names=_figure_names,
        **values,
        **plots,
    )


def _figure_names(groups: list[Subgroup]) -> list[str]:
    """In the order of the group that has the most, since a group lacks the figures of a class that it has not."""
    fullest_first = sorted(groups, key=lambda group: -len(group.figures))
    return list(dict.fromkeys(name for group in fullest_first for name in group.figures))


def _bland_altman(truth: Floats, values: Floats, errors: ValueErrors) -> "Axes":
    from matplotlib.figure import Figure

    axes = Figure((6, 4.2), dpi=140, layout="constrained").subplots()
    axes.scatter((truth + values) / 2, values - truth, 12, alpha=0.6, linewidths=0)
    lines = {
        "bias": errors.mean_error,
        "−1.96 SD": errors.limits_of_agreement[0],
        "+1.96 SD": errors.limits_of_agreement[1],
    }
    for name, level in lines.items():
        axes.axhline(level, color="black", linewidth=1, linestyle="-" if name == "bias" else "--")
        axes.text(
            1.01, level, f"{name}\n{number(level)}", transform=axes.get_yaxis_transform(), va="center", size="small"
        )
    axes.set(xlabel="mean of the model's value and the true one", ylabel="model's value − true one")
    return axes


def _square(across: str, up: str) -> "Axes":
    from matplotlib.figure import Figure

    axes = Figure((4.6, 4.6), dpi=140, layout="constrained").subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.07), xlabel=across, ylabel=up)
    return axes


def _roc_curves(names: list[str], probabilities: Floats, data: Dataset) -> "Axes":
    from sklearn.metrics import roc_curve

    axes, lines = _square("1 - specificity", "sensitivity"), []
    for at in map(data.classes.index, names):
        known = data.indicators[:, at] != UNKNOWN
        lines += axes.plot(*roc_curve(data.indicators[known, at], probabilities[known, at])[:2])
    for text in axes.legend(lines, [name[:30] for name in names], loc="lower right").get_texts() if names else ():
        text.set_parse_math(False)
    return axes


def _reliability_diagram(found: Reliability) -> "Axes":
    axes = _square("probability given", "share that was right")
    for each in found.bins:
        axes.scatter(each.confidence, each.frequency, 12 + 200 * (each.count / max(b.count for b in found.bins)), "C0")
        axes.annotate(
            str(each.count), (each.confidence, each.frequency), (-9, 7), textcoords="offset points", ha="right"
        )
    return axes


def _picture(axes: "Axes") -> Image.Image:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(axes.get_figure(root=True))
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
