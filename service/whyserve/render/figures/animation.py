"""The traversals as a GIF: every latent sweeps up and back, beside the class that the head then gives."""

import io
import math

from PIL import Image

from whyserve.core.results import NOTICE, ExplainResult, Traversal
from whyserve.render.figures.canvas import FAINT, Canvas
from whyserve.render.figures.captions import caution, frames_line
from whyserve.render.figures.overlays import in_its_place
from whyserve.render.figures.pictures import fitted, latent_title, picture

_BOX, _GAP, _ACROSS = 160, 8, 5
_SWEEP_MILLISECONDS = 1800


def animation(result: ExplainResult, traversals: list[Traversal], shape: tuple[int, int]) -> bytes:
    """`shape` is the upright original's size, whose aspect the decoded images take."""
    steps = len(traversals[0].values)
    frames = [_frame(result, traversals, step, fitted(shape, _BOX, _BOX)) for step in range(steps)]
    stream = io.BytesIO()
    rest = [*frames[1:], *frames[-2:0:-1]]
    frames[0].save(stream, "GIF", save_all=True, append_images=rest, duration=_SWEEP_MILLISECONDS // steps, loop=0)
    return stream.getvalue()


def _frame(result: ExplainResult, traversals: list[Traversal], step: int, size: tuple[int, int]) -> Image.Image:
    labels, row_height = list(result.prediction.scores), size[1] + 46
    canvas = Canvas(max(3, min(len(traversals), _ACROSS)) * (_BOX + _GAP) + _GAP)
    for number, traversal in enumerate(traversals):
        left, top = _GAP + number % _ACROSS * (_BOX + _GAP), _GAP + number // _ACROSS * row_height
        title = latent_title(traversal.latent, result.prediction.latent_names[traversal.latent])
        canvas.text(title, left, top, _BOX, 12, bold=True, most_lines=1)
        canvas.paste(in_its_place(picture(traversal.images[step]), result.geometry.crop, size), left, top + 18)
        chances = traversal.probabilities[step]
        at = labels.index(result.target) if result.prediction.values else chances.argmax()
        answer = f"{traversal.values[step]:+.2f}: {labels[at]} ({result.prediction.score_in_words(float(chances[at]))})"
        canvas.text(answer, left, top + size[1] + 20, _BOX, 12, FAINT, most_lines=1)
    top = _GAP + math.ceil(len(traversals) / _ACROSS) * row_height
    notes = " ".join(filter(None, (caution(result), frames_line(result), NOTICE)))
    return canvas.finish(canvas.text(notes, _GAP, top, canvas.width - 2 * _GAP, 12, FAINT) + _GAP)
