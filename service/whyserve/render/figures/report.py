"""The report figure, after Figure 3 of Klein et al."""

import numpy as np
from PIL import Image

from whyserve.core.results import NOTICE, Attribution, ExplainResult, Traversal
from whyserve.render.figures.canvas import ALERT, FAINT, INK, Canvas
from whyserve.render.figures.captions import frames_line, headline, model_line, scores_line, sequences_line
from whyserve.render.figures.contributions import draw_contributions
from whyserve.render.figures.decision import decision_of, draw_decision
from whyserve.render.figures.outlines import with_concepts
from whyserve.render.figures.overlays import draw_legend, in_its_place, overlay, scale_of
from whyserve.render.figures.pictures import fitted, latent_title, picture

_MARGIN, _GAP = 24, 12
_TILE, _CELL = (300, 260), (116, 76)  # boxes for the scan's shape: in the top row, and in a latent's row
_PLANES_TILE = (612, 400)  # two tiles wide, for a volume's three planes
_LABEL_WIDTH, _PLOT_WIDTH = 130, 330
_STEPS_SHOWN = 7
_SMALLEST_LEAD, _LARGEST_LEAD = (480, 480), (1600, 1600)  # Between these, the outlined scan keeps its own pixels.
_LIST_WIDTH = 520


def report(result: ExplainResult, scan: Image.Image) -> Image.Image:
    """`scan` is the upright original. Parts that the result does not hold are left out."""
    return _Report(result, scan).draw()


def _lead(result: ExplainResult, scan: Image.Image) -> Image.Image:
    smallest, largest = (fitted(scan.size, *box) for box in (_SMALLEST_LEAD, _LARGEST_LEAD))
    size = sorted([smallest, scan.size, largest], key=max)[1]
    return with_concepts(result, scan.resize(size, Image.Resampling.LANCZOS))


class _Report:
    def __init__(self, result: ExplainResult, scan: Image.Image) -> None:
        self.result = result
        self.box = _PLANES_TILE if result.geometry.model.depth else _TILE
        self.tile = scan.resize(fitted(scan.size, *self.box), Image.Resampling.LANCZOS)
        self.cell = self.tile.resize(fitted(scan.size, *_CELL), Image.Resampling.LANCZOS)
        self.maps = [found for found in result.attributions if found.path == "image_to_prediction"]
        self.latent_maps = {
            (found.latent, found.method): found for found in result.attributions if found.path == "image_to_latent"
        }
        self.methods = list(dict.fromkeys(method for _, method in self.latent_maps))
        self.traversals = {traversal.latent: traversal for traversal in result.traversals or ()}
        self.decision = decision_of(result)
        self.row_height = max(self.cell.height, 44) + 18
        self.map_width = max(self.cell.width, 80) + 6
        steps = max((min(len(each.values), _STEPS_SHOWN) for each in self.traversals.values()), default=0)
        self.maps_left = _MARGIN + _LABEL_WIDTH + (max(steps * (self.cell.width + 2), 160) + 2 * _GAP) * bool(steps)
        self.plot_left = self.maps_left + (max(len(self.methods) * self.map_width, 130) + _GAP) * bool(self.methods)
        right = max(self.plot_left + _PLOT_WIDTH * bool(self.decision), _MARGIN + 4 * (_TILE[0] + _GAP) - _GAP)
        self.lead = _lead(result, scan) if result.concepts else None
        right = max(right, 2 * _MARGIN + self.lead.width + _LIST_WIDTH) if self.lead else right
        self.inner = right - _MARGIN
        self.canvas = Canvas(right + _MARGIN)

    def draw(self) -> Image.Image:
        canvas, result = self.canvas, self.result
        colour = INK if result.verdict.status == "sure" else ALERT
        top = canvas.text(headline(result), _MARGIN, 18, self.inner, 22, colour, bold=True, most_lines=3)
        if frames := frames_line(result):
            top = canvas.text(frames, _MARGIN, top + 2, self.inner, 16, bold=True)
        if sequences := sequences_line(result):
            top = canvas.text(sequences, _MARGIN, top + 2, self.inner, 16)
        top = canvas.text(f"{model_line(result)} {NOTICE}", _MARGIN, top + 2, self.inner, 14, FAINT)
        for warning in result.warnings[:6]:
            top = canvas.text(f"Warning: {warning.message}", _MARGIN, top + 2, self.inner, 13, ALERT)
        top = self._latent_rows(self._top_rows(self._concepts(top + 14)))
        for signed in sorted({scale_of(found).signed for found in (*self.maps, *self.latent_maps.values())})[::-1]:
            top = draw_legend(canvas, signed, _MARGIN, top + 6, self.inner, 13, "Each map gives its scale below it.")
        return canvas.finish(top + _MARGIN)

    def _concepts(self, top: int) -> int:
        if not (self.lead and self.result.concepts):
            return top
        self.canvas.paste(self.lead, _MARGIN, top)
        left, width = 2 * _MARGIN + self.lead.width, min(700, self.inner - _MARGIN - self.lead.width)
        bottom = draw_contributions(self.canvas, self.result, self.result.concepts, left, top, width, 16, True)
        return max(bottom, top + self.lead.height) + _MARGIN

    def _top_rows(self, top: int) -> int:
        """The scan, and each image_to_prediction map with its scores."""
        if self.lead and not self.maps:
            return top
        canvas, width = self.canvas, self.box[0]
        across, bottom = (self.inner + _GAP) // (width + _GAP), top
        for number, found in enumerate([None, *self.maps]):
            left = _MARGIN + number % across * (width + _GAP)
            top = bottom if number % across == 0 else top
            title, image, notes = self._panel(found)
            below = canvas.text(title, left, top, width, 14, bold=True, most_lines=1) + 2
            canvas.paste(image, left, below)
            below += image.height + 3
            for note in notes:
                below = canvas.text(note, left, below, width, 12, FAINT)
            bottom = max(bottom, below + _GAP)
        return bottom

    def _panel(self, found: Attribution | None) -> tuple[str, Image.Image, list[str]]:
        if found is None:
            chance = self.result.random_scores
            return "Scan", self.tile, ["A random map scores:", scores_line(chance)] if chance else []
        scale = scale_of(found)
        title = found.method if found.weights is None else f"{found.method} fusion of {len(found.weights)} maps"
        notes = [f"Scale {scale}", *([scores_line(found.scores)] if found.scores else [])]
        notes = notes if found.values.any() else ["It found nothing here, so it is blank."]
        return title, overlay(self.tile, found.values, scale, self.result.geometry.crop), notes

    def _latent_rows(self, top: int) -> int:
        """A row per latent, most important first: its traversal, its maps, and its step in the decision plot."""
        canvas, decision = self.canvas, self.decision
        present = {*self.traversals, *(latent for latent, _ in self.latent_maps if latent is not None)}
        if not (latents := decision.order if decision else sorted(present)):
            return top
        if self.traversals:
            canvas.text("Latent traversals", _MARGIN + _LABEL_WIDTH, top, 200, 14, bold=True)
        if self.methods:
            canvas.text("Image to latent", self.maps_left, top, 200, 14, bold=True)
        for column, method in enumerate(self.methods):
            left = self.maps_left + column * self.map_width
            canvas.text(method.replace("_", " "), left, top + 19, self.map_width - 4, 11, FAINT, most_lines=2)
        rows_top = top + 50
        for row, latent in enumerate(latents):
            self._latent_row(latent, rows_top + row * self.row_height)
        bottom = rows_top + len(latents) * self.row_height
        if decision is None:
            return bottom
        width = _MARGIN + self.inner - self.plot_left
        canvas.text("Latent to prediction", self.plot_left, top, width, 14, bold=True)
        canvas.text(decision.found.method.replace("_", " "), self.plot_left, top + 19, width, 11, FAINT)
        return draw_decision(canvas, self.result, decision, self.plot_left, rows_top, width, self.row_height)

    def _latent_row(self, latent: int, top: int) -> None:
        canvas, prediction, traversal = self.canvas, self.result.prediction, self.traversals.get(latent)
        title = latent_title(latent, prediction.latent_names[latent])
        below = canvas.text(title, _MARGIN, top + 4, _LABEL_WIDTH - _GAP, 13, bold=True, most_lines=2)
        value = f"= {prediction.latent[latent]:.2f}" + ", collapsed" * bool(traversal and traversal.collapsed)
        canvas.text(value, _MARGIN, below, _LABEL_WIDTH, 12, FAINT, most_lines=1)
        if traversal:
            self._traversal(traversal, top)
        for column, method in enumerate(self.methods):
            if found := self.latent_maps.get((latent, method)):
                left, scale = self.maps_left + column * self.map_width, scale_of(found)
                canvas.paste(overlay(self.cell, found.values, scale, self.result.geometry.crop), left, top)
                canvas.text(str(scale), left, top + self.cell.height + 1, self.map_width, 10, FAINT, most_lines=1)

    def _traversal(self, traversal: Traversal, top: int) -> None:
        count, (width, height) = len(traversal.values), self.cell.size
        for column, step in enumerate(np.linspace(0, count - 1, min(count, _STEPS_SHOWN)).round().astype(int)):
            left = _MARGIN + _LABEL_WIDTH + column * (width + 2)
            image = in_its_place(picture(traversal.images[step]), self.result.geometry.crop, (width, height))
            self.canvas.paste(image, left, top)
            self.canvas.text(f"{traversal.values[step]:.2f}", left, top + height + 1, width, 10, FAINT, most_lines=1)
