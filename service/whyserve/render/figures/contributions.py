"""The concepts' contributions, as a column of figures and bars that adds up to the logit."""

from PIL import Image, ImageDraw

from whyserve.core.results import Concepts, ExplainResult
from whyserve.render.figures.canvas import FAINT, INK, PAPER, Canvas, Colour
from whyserve.render.figures.captions import concept_name, signed
from whyserve.render.figures.outlines import COLOURS, draw_badge, drawn_concepts, is_faint
from whyserve.render.figures.pictures import fitted, strip

_MOST_LISTED = 8
_GREY: Colour = (170, 174, 184)


def draw_contributions(
    canvas: Canvas, result: ExplainResult, concepts: Concepts, left: int, top: int, width: int, size: int, patches: bool
) -> int:
    """`size` is the text's. Returns the top of the next line."""
    is_value = bool(result.prediction.values)
    listed, drawn = concepts.items[:_MOST_LISTED], len(drawn_concepts(result))
    logit = result.prediction.logits[list(result.prediction.scores).index(result.target)]
    rest = {
        "Other concepts": concepts.others + sum(each.contribution for each in concepts.items[_MOST_LISTED:]),
        "Explained by no concept": concepts.remainder,
        "Base value, with no concept": concepts.base_value,
    }
    values = [0, logit, *rest.values(), *(each.contribution for each in listed)]
    bar_width, text_left = width // 4, left + 2 * size
    unit, figure_left = bar_width / (max(values) - min(values) or 1), left + width - bar_width - 5 * size
    zero = left + width - bar_width - round(min(values) * unit)

    def row(text: str, value: float, top: int, colour: Colour = _GREY, bold: bool = False) -> int:
        length = max(1, round(abs(value) * unit))
        canvas.paste(Image.new("RGB", (length, size), colour), zero - length * (value < 0), top + size // 8)
        canvas.text(signed(value) if is_value else f"{value:+.2f}", figure_left, top, 5 * size, size, bold=bold)
        return canvas.text(text, text_left, top, figure_left - text_left - size // 2, size, bold=bold, most_lines=3)

    top = (
        canvas.text(
            f"What adds up to the {'value' if is_value else 'score'} of {result.target}",
            left,
            top,
            width,
            size,
            bold=True,
        )
        + size // 2
    )
    for number, item in enumerate(listed):
        if number < drawn:
            badge = Image.new("RGB", (size * 4 // 3 + 1,) * 2, PAPER)
            draw_badge(ImageDraw.Draw(badge), number, size * 2 // 3, size * 2 // 3, size * 2 // 3)
            canvas.paste(badge, left, top - size // 10)
        colour = COLOURS[number] if number < drawn else _GREY
        name = concept_name(item) + " (faint)" * is_faint(item, listed[0])
        top = row(name, item.contribution, top, colour, number == 0) + size // 3
        if patches and number < drawn and item.examples is not None and len(item.examples):
            side = min(5 * size, (width - 2 * size) // len(item.examples))
            row_of = strip(item.examples)
            row_of = row_of.resize(fitted(row_of.size, side * len(item.examples), side))
            canvas.paste(row_of, text_left, top)
            top += row_of.height + size // 2
    for text, value in rest.items():
        top = row(text, value, top) + size // 3
    canvas.paste(Image.new("RGB", (width - 2 * size, 1), _GREY), text_left, top)
    top = row("The value" if is_value else "The score (logit)", logit, top + size // 3, INK, True) + size // 2
    notes = [] if is_value else ["A positive part speaks for the class, and a negative one against it."]
    notes += ["The patches are other scans that show the concept."] * (patches and listed[0].examples is not None)
    notes += ["The names are model-labelled: no clinician chose them."] * any(each.model_labelled for each in listed)
    if unnamed := next((each for each in listed if each.name is None), None):
        notes.append(f"To name c{unnamed.index}, run: whyserve name-concepts MODEL '{unnamed.index}=its name'")
    return canvas.text(" ".join(notes), left, top, width, size * 7 // 8, FAINT)
