"""An explanation's maps and traversals on one sheet."""

import io
import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from whyserve.figures.pictures import latent_title, overlay, picture, strip
from whyserve.schema.arrays import Floats
from whyserve.schema.results import NOTICE, Attribution, ExplainResult

_CELL_INCHES = 1.25
_LEGEND = "Red raises the output and blue lowers it; purple is importance. Each map has its own scale."


def sheet(result: ExplainResult, image: Floats) -> bytes:
    """A PNG with a row for the target and one per latent. `image` is the model's input."""
    rows: dict[int | None, list[Attribution]] = {None: []}
    for found in result.attributions:
        if found.path != "latent_to_prediction":
            rows.setdefault(found.latent, []).append(found)
    traversals = {traversal.latent: traversal for traversal in result.traversals or ()}
    rows |= {index: [] for index in traversals if index not in rows}
    maps = max((len(row) for latent, row in rows.items() if latent is not None), default=0)
    steps = max((len(traversal.values) for traversal in traversals.values()), default=0)
    columns = max(1 + len(rows[None]), 1 + maps + steps, 6)
    figure = Figure(figsize=(columns * _CELL_INCHES, len(rows) * _CELL_INCHES * 1.15 + 1), layout="constrained")
    grid = figure.add_gridspec(len(rows), columns)
    prediction = result.prediction
    _show(figure.add_subplot(grid[0, 0]), picture(image), f"target: {result.target}")
    for row, (latent, found_maps) in enumerate(rows.items()):
        for column, found in enumerate(found_maps, 1):
            signed = found.weights is None and not found.parameters.get("absolute") and found.method != "image"
            _show(figure.add_subplot(grid[row, column]), overlay(image, found.values, signed), found.method)
        if latent is not None:
            label = figure.add_subplot(grid[row, 0])
            label.set_axis_off()
            title = textwrap.fill(latent_title(latent, prediction.latent_names[latent]), 16)
            label.text(
                0.5,
                0.5,
                f"{title}\n= {prediction.latent[latent]:.2f}",
                ha="center",
                va="center",
                size=8,
                parse_math=False,
            )
        if latent in traversals:
            swept = traversals[latent]
            title = f"from {swept.values[0]:.2f} to {swept.values[-1]:.2f}" + " (collapsed)" * swept.collapsed
            _show(figure.add_subplot(grid[row, 1 + maps : 1 + maps + steps]), strip(swept.images), title)
    chance = prediction.probabilities[prediction.label]
    figure.suptitle(f"{result.model.name} {result.model.version}: {prediction.label} ({chance:.1%})", parse_math=False)
    figure.supxlabel(f"{_LEGEND}\n{NOTICE}", size=8)
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=110)
    return stream.getvalue()


def _show(axes: Axes, image: Image.Image, title: str) -> None:
    axes.imshow(image.convert("RGB"), interpolation="nearest")
    axes.set_title(title, size=8, pad=3, parse_math=False)
    axes.set_axis_off()
