"""An evaluation as one HTML page that loads nothing. It shows no image of the data."""

from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from whyserve.core.types import Floats
from whyserve.datasets.dataset import Dataset
from whyserve.model.metrics.calibration import Reliability
from whyserve.model.metrics.findings import UNKNOWN
from whyserve.render.figures.pages import address, page

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from whyserve.workflows.evaluation.run import Evaluation

_MOST_CURVES = 10


def render(evaluation: "Evaluation", probabilities: Floats, data: Dataset) -> str:
    found = evaluation.diagnostics
    return page(
        "whyserve.workflows.evaluation",
        "page.html",
        evaluation=evaluation,
        found=found,
        multi_label=data.is_multi_label,
        roc=address(_picture(_roc_curves(list(found.classes)[:_MOST_CURVES], probabilities, data))),
        reliability=address(_picture(_reliability_diagram(found.reliability))),
    )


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
