"""The report figure: the verdict and the main map, then the other maps, then the latents."""

from PIL import Image

from whyserve.core.results import NOTICE, Attribution, ExplainResult
from whyserve.render.figures.canvas import ALERT, FAINT, INK, Canvas
from whyserve.render.figures.captions import (
    frames_line,
    headline,
    map_name,
    model_line,
    scores_line,
    sequences_line,
    trust,
)
from whyserve.render.figures.contributions import draw_contributions
from whyserve.render.figures.latents import LatentRows
from whyserve.render.figures.outlines import with_concepts
from whyserve.render.figures.overlays import draw_legend, overlay, scale_of
from whyserve.render.figures.pictures import fitted

_MARGIN, _GAP = 24, 12
_TILE = (300, 260)  # a box for the scan's shape
_PLANES_TILE = (612, 400)  # two tiles wide, for a volume's three planes
_SMALLEST_LEAD, _LARGEST_LEAD = (480, 480), (1600, 1600)  # Between these, the outlined scan keeps its own pixels.
_LIST_WIDTH = 520


def report(result: ExplainResult, scan: Image.Image) -> Image.Image:
    """`scan` is the upright original. Parts that the result does not hold are left out."""
    return _Report(result, scan).draw()


def _lead(result: ExplainResult, scan: Image.Image, main: Attribution | None) -> Image.Image:
    smallest, largest = (fitted(scan.size, *box) for box in (_SMALLEST_LEAD, _LARGEST_LEAD))
    resized = scan.resize(sorted([smallest, scan.size, largest], key=max)[1], Image.Resampling.LANCZOS)
    return with_concepts(result, resized, main)


class _Report:
    def __init__(self, result: ExplainResult, scan: Image.Image) -> None:
        self.result = result
        self.box = _PLANES_TILE if result.geometry.model.depth else _TILE
        self.tile = scan.resize(fitted(scan.size, *self.box), Image.Resampling.LANCZOS)
        self.main = None if result.main is None else result.attributions[result.main]
        self.others = [
            each for each in result.attributions if each.path == "image_to_prediction" and each is not self.main
        ]
        self.latents, self.lead = LatentRows(result, self.tile, _MARGIN), _lead(result, scan, self.main)
        right = max(
            self.latents.right, _MARGIN + 4 * (_TILE[0] + _GAP) - _GAP, 2 * _MARGIN + self.lead.width + _LIST_WIDTH
        )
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
        top = self.latents.draw(canvas, self._other_maps(self._first_panel(top + 14)), _MARGIN + self.inner)
        for signed in sorted({scale_of(found).signed for found in (*self.others, *self.latents.maps.values())})[::-1]:
            top = draw_legend(canvas, signed, _MARGIN, top + 6, self.inner, 13, "Each map gives its scale below it.")
        return canvas.finish(top + _MARGIN)

    def _first_panel(self, top: int) -> int:
        """The scan under its main map and outlines. Beside it, how far to trust that map, and the concepts."""
        canvas, result, bottom = self.canvas, self.result, top + self.lead.height
        canvas.paste(self.lead, _MARGIN, top)
        left, width = 2 * _MARGIN + self.lead.width, min(700, self.inner - _MARGIN - self.lead.width)
        if self.main:
            sentence, is_trusted = trust(result, self.main)
            top = canvas.text(sentence, left, top, width, 16, INK if is_trusted else ALERT, bold=True) + 6
            top = draw_legend(canvas, scale_of(self.main).signed, left, top, width, 13) + 2
            top = canvas.text(f"Main map: {map_name(self.main)}. {self._notes(self.main)}", left, top, width, 12, FAINT)
            if result.random_scores:
                top = canvas.text(
                    f"A random map has {scores_line(result.random_scores, False)}.", left, top, width, 12, FAINT
                )
            top += _MARGIN
        if result.concepts:
            top = draw_contributions(canvas, result, result.concepts, left, top, width, 16, True)
        return max(bottom, top) + _MARGIN

    def _other_maps(self, top: int) -> int:
        """The scan, which the main map tints above, and each other image_to_prediction map."""
        if not self.main:
            return top
        canvas, width, crop = self.canvas, self.box[0], self.result.geometry.crop
        panels = [("The scan alone", self.tile, "")] + [
            (map_name(found), overlay(self.tile, found.values, scale_of(found), crop), self._notes(found))
            for found in self.others
        ]
        across, bottom = (self.inner + _GAP) // (width + _GAP), top
        for number, (title, image, notes) in enumerate(panels):
            left = _MARGIN + number % across * (width + _GAP)
            top = bottom if number % across == 0 else top
            below = canvas.text(title, left, top, width, 14, bold=True, most_lines=1) + 2
            canvas.paste(image, left, below)
            bottom = max(bottom, canvas.text(notes, left, below + image.height + 3, width, 12, FAINT) + _GAP)
        return bottom

    @staticmethod
    def _notes(found: Attribution) -> str:
        if not found.values.any():
            return "It found nothing here, so it is blank."
        error = "" if found.standard_error is None else f", with a standard error of {found.standard_error:.2g}"
        return f"Scale {scale_of(found)}{error}." + (f" It has {scores_line(found.scores)}." if found.scores else "")
