"""The scan at full size under its concepts, or else under one map, with the answer and notices burned in below."""

from PIL import Image

from whyserve.core.results import NOTICE, Attribution, ExplainResult, main_map, pixel_maps
from whyserve.render.figures.canvas import ALERT, FAINT, INK, Canvas
from whyserve.render.figures.captions import frames_line, headline, model_line, scores_line, sequences_line, trust
from whyserve.render.figures.contributions import draw_contributions
from whyserve.render.figures.outlines import with_concepts
from whyserve.render.figures.overlays import draw_legend, overlay, scale_of
from whyserve.render.figures.pictures import fitted, latent_title

NARROWEST = 480
_WIDEST_NOTES = 4096
_TALLEST_NOTES = 2  # as a multiple of their width
_MOST_UNEVEN, _MOST_ROWS = 8, 65_535
_INSET_LINES = 18  # the height of a map below the concepts, in lines of text


def describe_map(result: ExplainResult, found: Attribution) -> str:
    latent = found.latent
    output = result.target if latent is None else latent_title(latent, result.prediction.latent_names[latent])
    scores = f": {scores_line(found.scores)}" if found.scores else ""
    scores = scores if found.values.any() else ": blank"
    return f"Map of {output} by {found.method}{' fusion' * (found.weights is not None)}{scores}."


def annotated(result: ExplainResult, scan: Image.Image, pixel_aspect: float = 1) -> Image.Image:
    """The upright scan keeps its pixel grid, from the top left corner. Only the outlines' numbers are written on it.

    `pixel_aspect` is a pixel's height over its width. The notes are drawn to look right on such pixels.
    """
    crop, aspect = result.geometry.crop, min(max(pixel_aspect, 1 / _MOST_UNEVEN), _MOST_UNEVEN)
    across = max(scan.width, round(NARROWEST * max(1, aspect)))
    width = min(across, _notes_width(scan.height, aspect))
    size = max(13, width // 44)
    notes, inner = Canvas(width), width - 2 * size
    colour = INK if result.verdict.status == "sure" else ALERT
    top = notes.text(headline(result), size, size // 2, inner, size * 5 // 4, colour, bold=True, most_lines=4)
    if frames := frames_line(result):
        top = notes.text(frames, size, top, inner, size, bold=True)
    if sequences := sequences_line(result):
        top = notes.text(sequences, size, top, inner, size, most_lines=4)
    for warning in result.warnings[:4]:
        top = notes.text(f"Warning: {warning.message}", size, top, inner, size, ALERT)
    lead = with_concepts(result, scan) if result.concepts else None
    if result.concepts:
        top = draw_contributions(notes, result, result.concepts, size, top + size // 2, inner, size, False) + size // 2
    if pixel_maps(result):
        scale = scale_of(found := main_map(result))
        if lead:
            inset = scan.resize(
                fitted((scan.width, max(1, round(scan.height * aspect))), inner, _INSET_LINES * size),
                Image.Resampling.LANCZOS,
            )
            notes.paste(overlay(inset, found.values, scale, crop), size, top)
            top += inset.height + size // 3
        lead = lead or overlay(scan, found.values, scale, crop)
        top = notes.text(describe_map(result, found), size, top, inner, size)
        if result.main is not None:
            sentence, is_trusted = trust(result, found)
            top = notes.text(sentence, size, top, inner, size, INK if is_trusted else ALERT)
        top = draw_legend(notes, scale.signed, size, top + size // 3, inner, size, f"Scale {scale}.") + size // 3
    top = notes.text(model_line(result), size, top, inner, size, FAINT)
    top = notes.text(NOTICE, size, top, inner, size, ALERT, bold=True)
    footer = notes.finish(top + size // 2)
    if aspect != 1:
        footer = footer.resize(
            (width, min(round(footer.height / aspect), _MOST_ROWS - scan.height)), Image.Resampling.LANCZOS
        )
    image = Image.new("RGB", (across, scan.height + footer.height))
    image.paste(lead or scan)
    image.paste(footer, (0, scan.height))
    return image


def most_pixels(width: int, height: int) -> int:
    """A bound on the area of `annotated`, for square pixels."""
    across = max(width, NARROWEST)
    return across * (height + _TALLEST_NOTES * min(across, _notes_width(height, 1)))


def _notes_width(height: int, aspect: float) -> int:
    """Notes are about as high as they are wide, so wide ones below a low strip would make a huge, empty picture."""
    return min(max(round(NARROWEST * max(1, aspect)), round(4 * height * aspect)), _WIDEST_NOTES)


def not_assessed(reason: str, model: str) -> Image.Image:
    """What an archive shows in place of a result."""
    notes, size = Canvas(NARROWEST), 15
    inner = NARROWEST - 2 * size
    top = notes.text("Not assessed", size, size, inner, 2 * size, ALERT, bold=True)
    top = notes.text(reason, size, top + size // 2, inner, size, most_lines=12)
    top = notes.text(f"Model {model}. This says nothing about the patient.", size, top + size // 2, inner, size, FAINT)
    return notes.finish(notes.text(NOTICE, size, top, inner, size, ALERT, bold=True) + size)


def with_notice(capture: Image.Image, text: str) -> Image.Image:
    """A finished capture, with one more line below it."""
    size = max(13, min(capture.width, _WIDEST_NOTES) // 44)
    notes = Canvas(capture.width)
    footer = notes.finish(
        notes.text(text, size, size // 2, capture.width - 2 * size, size, ALERT, bold=True) + size // 2
    )
    image = Image.new("RGB", (capture.width, min(capture.height + footer.height, _MOST_ROWS)))
    image.paste(capture)
    image.paste(footer, (0, capture.height))
    return image
