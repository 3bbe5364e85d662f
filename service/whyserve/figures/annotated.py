"""The scan at full size under its concepts, or else under one map, with the answer and notices burned in below."""

from PIL import Image

from whyserve.figures.canvas import ALERT, FAINT, Canvas
from whyserve.figures.captions import headline, model_line, scores_line
from whyserve.figures.contributions import draw_contributions
from whyserve.figures.outlines import with_concepts
from whyserve.figures.overlays import draw_legend, overlay, scale_of
from whyserve.figures.pictures import fitted, latent_title
from whyserve.schema.results import NOTICE, Attribution, ExplainResult, pixel_maps

NARROWEST = 480
_INSET_LINES = 18  # the height of a map below the concepts, in lines of text


def main_map(result: ExplainResult) -> Attribution:
    """The first fused map of the prediction, else its first map, else a latent's."""
    return min(pixel_maps(result), key=lambda found: (found.path != "image_to_prediction", found.weights is None))


def describe_map(result: ExplainResult, found: Attribution) -> str:
    latent = found.latent
    output = result.target if latent is None else latent_title(latent, result.prediction.latent_names[latent])
    scores = f": {scores_line(found.scores)}" if found.scores else ""
    return f"Map of {output} by {found.method}{' fusion' * (found.weights is not None)}{scores}."


def annotated(result: ExplainResult, scan: Image.Image) -> Image.Image:
    """The upright scan keeps its pixel grid, from the top left corner. Only the outlines' numbers are written on it."""
    width, crop = max(scan.width, NARROWEST), result.geometry.crop
    size = max(13, min(width, 4096) // 44)
    notes, inner = Canvas(width), width - 2 * size
    top = notes.text(headline(result), size, size // 2, inner, size * 5 // 4, bold=True, most_lines=4)
    for warning in result.warnings[:4]:
        top = notes.text(f"Warning: {warning.message}", size, top, inner, size, ALERT)
    lead = with_concepts(result, scan) if result.concepts else None
    if result.concepts:
        top = draw_contributions(notes, result, result.concepts, size, top + size // 2, inner, size, False) + size // 2
    if pixel_maps(result):
        scale = scale_of(found := main_map(result))
        if lead:
            inset = scan.resize(fitted(scan.size, inner, _INSET_LINES * size), Image.Resampling.LANCZOS)
            notes.paste(overlay(inset, found.values, scale, crop), size, top)
            top += inset.height + size // 3
        lead = lead or overlay(scan, found.values, scale, crop)
        top = notes.text(describe_map(result, found), size, top, inner, size)
        top = draw_legend(notes, scale.signed, size, top + size // 3, inner, size, f"Scale {scale}.") + size // 3
    top = notes.text(model_line(result), size, top, inner, size, FAINT)
    top = notes.text(NOTICE, size, top, inner, size, ALERT, bold=True)
    footer = notes.finish(top + size // 2)
    image = Image.new("RGB", (width, scan.height + footer.height))
    image.paste(lead or scan)
    image.paste(footer, (0, scan.height))
    return image
