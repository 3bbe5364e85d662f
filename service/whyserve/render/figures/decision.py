"""The multi-output decision plot (Klein et al., Appendix B)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image, ImageDraw

from whyserve.core.results import Attribution, ExplainResult
from whyserve.core.types import Floats
from whyserve.render.figures.canvas import FAINT, PAPER, Canvas, Colour

_MOST_CLASSES = 10
_SMOOTHING = 2  # Pillow's lines are jagged, so they are drawn larger and scaled down.


@dataclass(frozen=True)
class Decision:
    found: Attribution
    order: list[int]  # the latents that get a step of their own, most important first

    @cached_property
    def lines(self) -> Floats:
        """[classes, steps + 1]: from the base value, adding any other latents as one, then the least first."""
        values = self.found.values
        starts, others = np.array(self.found.base_values or np.zeros(len(values))), np.delete(values, self.order, 1)
        together = [others.sum(1, keepdims=True)] * bool(others.size)
        return np.hstack([starts[:, None], *together, values[:, self.order[::-1]]]).cumsum(1)

    def of_only(self, latents: list[int]) -> "Decision":
        return Decision(self.found, latents)


def decision_of(result: ExplainResult) -> Decision | None:
    """The plot's lines, from the first latent_to_prediction map whose values add up, or else from the first."""
    candidates = [found for found in result.attributions if found.path == "latent_to_prediction"]
    if not candidates:
        return None
    found = min(candidates, key=lambda each: each.base_values is None)
    return Decision(found, np.argsort(-np.abs(found.values).sum(0), kind="stable").tolist())


def draw_decision(
    canvas: Canvas, result: ExplainResult, decision: Decision, left: int, top: int, width: int, row_height: int
) -> int:
    """Each latent's step spans its own row, and the lines end at the top. Returns the bottom of the legend."""
    from matplotlib.ticker import MaxNLocator  # Here, so that a server does not wait for it to start.

    labels, chances = list(result.prediction.scores), list(result.prediction.scores.values())
    target = labels.index(result.target)
    shown = sorted(range(len(labels)), key=lambda at: (at != target, -chances[at]))[:_MOST_CLASSES]
    colours = {at: _colour(number) for number, at in enumerate(sorted(shown))}
    low, high = float(decision.lines[shown].min()), float(decision.lines[shown].max())
    margin = 0.04 * (high - low) or 1
    low, high = low - margin, high + margin
    ticks = [float(tick) for tick in MaxNLocator(5).tick_values(low, high) if low < tick < high]
    height = row_height * (decision.lines.shape[1] - 1)
    plot = Image.new("RGB", (width * _SMOOTHING, height * _SMOOTHING), PAPER)
    pen = ImageDraw.Draw(plot)
    levels = np.linspace(plot.height - 1, 0, decision.lines.shape[1]).tolist()
    for level in levels:
        pen.line([(0, level), (plot.width, level)], (222, 224, 230), _SMOOTHING)
    for tick in ticks:
        share = (tick - low) / (high - low)
        pen.line([(share * plot.width, 0), (share * plot.width, plot.height)], (222, 224, 230), _SMOOTHING)
        canvas.text(f"{tick:.3g}", left + share * width - 40, top + height + 3, 80, 12, FAINT, centred=True)
    for at in reversed(shown):
        places = ((decision.lines[at] - low) / (high - low) * plot.width).tolist()
        thickness = _SMOOTHING * (4 if at == target else 2)
        pen.line(list(zip(places, levels, strict=True)), colours[at], thickness, joint="curve")
    canvas.paste(plot.reduce(_SMOOTHING), left, top)
    output = "value" if result.prediction.values else result.provenance.options["output"]
    axis = f"{output}, from its base value upwards" if decision.found.base_values else "sum of attributions, upwards"
    bottom = canvas.text(axis, left, top + height + 20, width, 12, FAINT, centred=True) + 4
    for number, at in enumerate(shown):
        x, y = left + number % 2 * width // 2, bottom + number // 2 * 18
        canvas.paste(Image.new("RGB", (16, 4), colours[at]), x, y + 6)
        words = result.prediction.in_words(labels[at], with_interval=False)
        canvas.text(words, x + 22, y, width // 2 - 26, 12, bold=at == target, most_lines=1)
    return bottom + (len(shown) + 1) // 2 * 18


def _colour(number: int) -> Colour:
    from matplotlib import colormaps

    red, green, blue, _ = colormaps["tab10"](number, bytes=True)
    return int(red), int(green), int(blue)
