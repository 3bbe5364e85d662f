"""The report's rows of latents, after Figure 3 of Klein et al."""

import numpy as np
from PIL import Image

from whyserve.core.results import ExplainResult, Traversal
from whyserve.render.figures.canvas import FAINT, Canvas
from whyserve.render.figures.captions import map_title
from whyserve.render.figures.decision import decision_of, draw_decision
from whyserve.render.figures.overlays import in_its_place, overlay, scale_of
from whyserve.render.figures.pictures import fitted, latent_title, picture

_GAP = 12
_CELL = (116, 76)  # a box for the scan's shape
_LABEL_WIDTH, _PLOT_WIDTH = 130, 330
_STEPS_SHOWN = 7


class LatentRows:
    """A row for each latent that matters most: its traversal, its maps, and its step in the decision plot."""

    def __init__(self, result: ExplainResult, scan: Image.Image, left: int) -> None:
        self._result, self._left, options = result, left, result.provenance.options
        self._cell = scan.resize(fitted(scan.size, *_CELL), Image.Resampling.LANCZOS)
        self._traversals = {traversal.latent: traversal for traversal in result.traversals or ()}
        maps = {(found.latent, found.method): found for found in result.attributions if found.path == "image_to_latent"}
        whole = decision_of(result)
        present = {*self._traversals, *(latent for latent, _ in maps if latent is not None)}
        ranked = [latent for latent in whole.order if latent in options["latents"]] if whole else sorted(present)
        self._latents = ranked[: options["report_latents"]]
        self._decision = whole and whole.of_only(self._latents)
        self.maps = {key: found for key, found in maps.items() if found.latent in self._latents}
        self._titles = {found.method: map_title(found) for found in self.maps.values()}
        self._row_height, self._map_width = max(self._cell.height, 44) + 18, max(self._cell.width, 80) + 6
        steps = max((min(len(each.values), _STEPS_SHOWN) for each in self._traversals.values()), default=0)
        self._maps_left = left + _LABEL_WIDTH + (max(steps * (self._cell.width + 2), 300) + 2 * _GAP) * bool(steps)
        self._plot_left = self._maps_left + (max(len(self._titles) * self._map_width, 130) + _GAP) * bool(self._titles)
        self.right = self._plot_left + _PLOT_WIDTH * bool(self._decision)  # as far as they need to reach

    def draw(self, canvas: Canvas, top: int, right: int) -> int:
        """Returns the top of the next line."""
        if not self._latents:
            return top
        count, every = len(self._latents), len(self._result.prediction.latent)
        which = (
            f"The {count} of the model's {every} latents that matter most"
            if self._decision
            else f"{count} of the model's {every} latents"
        )
        heading = "The model's latents" if count == every else f"{which}. report_latents={every} shows all."
        top = canvas.text(heading, self._left, top, right - self._left, 16, bold=True) + 4
        if self._traversals:
            left = self._left + _LABEL_WIDTH
            canvas.text("Reconstructions, not the scan", left, top, self._maps_left - left, 14, bold=True)
            canvas.text("Drawn by the model as the latent is varied", left, top + 19, self._maps_left - left, 11, FAINT)
        if self._titles:
            canvas.text("Image to latent", self._maps_left, top, 200, 14, bold=True)
        for column, title in enumerate(self._titles.values()):
            left = self._maps_left + column * self._map_width
            canvas.text(title, left, top + 19, self._map_width - 4, 11, FAINT, most_lines=2)
        rows_top = top + 50
        for row, latent in enumerate(self._latents):
            self._row(canvas, latent, rows_top + row * self._row_height)
        bottom = rows_top + count * self._row_height
        if self._decision is None:
            return bottom
        if count < every:
            canvas.text(f"The other {every - count}, together", self._left, bottom + 4, _LABEL_WIDTH - _GAP, 13, FAINT)
        width = right - self._plot_left
        canvas.text("Latent to prediction", self._plot_left, top, width, 14, bold=True)
        canvas.text(self._decision.found.method.replace("_", " "), self._plot_left, top + 19, width, 11, FAINT)
        return draw_decision(canvas, self._result, self._decision, self._plot_left, rows_top, width, self._row_height)

    def _row(self, canvas: Canvas, latent: int, top: int) -> None:
        prediction, traversal = self._result.prediction, self._traversals.get(latent)
        title = latent_title(latent, prediction.latent_names[latent])
        below = canvas.text(title, self._left, top + 4, _LABEL_WIDTH - _GAP, 13, bold=True, most_lines=2)
        value = f"= {prediction.latent[latent]:.2f}" + ", collapsed" * bool(traversal and traversal.collapsed)
        canvas.text(value, self._left, below, _LABEL_WIDTH, 12, FAINT, most_lines=1)
        if traversal:
            self._traversal(canvas, traversal, top)
        for column, method in enumerate(self._titles):
            if found := self.maps.get((latent, method)):
                left, scale = self._maps_left + column * self._map_width, scale_of(found)
                canvas.paste(overlay(self._cell, found.values, scale, self._result.geometry.crop), left, top)
                canvas.text(str(scale), left, top + self._cell.height + 1, self._map_width, 10, FAINT, most_lines=1)

    def _traversal(self, canvas: Canvas, traversal: Traversal, top: int) -> None:
        count, (width, height) = len(traversal.values), self._cell.size
        for column, step in enumerate(np.linspace(0, count - 1, min(count, _STEPS_SHOWN)).round().astype(int)):
            left = self._left + _LABEL_WIDTH + column * (width + 2)
            image = in_its_place(picture(traversal.images[step]), self._result.geometry.crop, (width, height))
            canvas.paste(image, left, top)
            canvas.text(f"{traversal.values[step]:.2f}", left, top + height + 1, width, 10, FAINT, most_lines=1)
