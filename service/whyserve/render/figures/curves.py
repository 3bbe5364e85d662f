"""A training run's curves, as a PNG."""

import io

from whyserve.core.results import NOTICE

_PARTS = ("training", "validation")


def curves_figure(encoder: list[dict[str, float]], head: list[dict[str, float]]) -> bytes:
    """Each point has a step, a loss, and perhaps a loss and an accuracy for each part."""
    from matplotlib.figure import Figure

    panels = [
        ("Objective, on the batches", encoder, {"": "loss"}),
        ("Loss on the labels", encoder, {part: f"{part} loss" for part in _PARTS}),
        ("Accuracy, on a class-balanced sample", encoder, {part: f"{part} accuracy" for part in _PARTS}),
        ("The head's loss, on the frozen latents", head, {"": "loss"}),
    ]
    panels = [(title, points, lines) for title, points, lines in panels if points and {*lines.values()} & {*points[0]}]
    figure = Figure((3.6 * max(2, len(panels)), 3.2), dpi=80, layout="constrained")
    for axes, (title, points, lines) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        for label, key in lines.items():
            if key in points[0]:
                axes.plot([each["step"] for each in points], [each[key] for each in points], ".-", label=label)
        axes.set_title(title, fontsize="medium")
        axes.set_xlabel("step")
        axes.grid(alpha=0.3)
        if len(lines) > 1:
            axes.legend()
    figure.supxlabel(NOTICE, fontsize="small")
    figure.savefig(stream := io.BytesIO(), format="png", metadata={"Software": None})
    return stream.getvalue()
