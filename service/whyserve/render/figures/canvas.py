"""A Pillow drawing surface with text. matplotlib takes seconds to lay out a figure of a hundred panels."""

from collections.abc import Callable
from functools import partial
from unicodedata import category

from PIL import Image, ImageDraw

from whyserve.render.figures.fonts import draw_text, text_width

Colour = tuple[int, int, int]

INK: Colour = (28, 30, 36)
FAINT: Colour = (96, 100, 110)
ALERT: Colour = (170, 60, 0)
PAPER: Colour = (255, 255, 255)
LINE_SPACING = 1.3
_MARKS = ("Mn", "Mc")  # such as a Thai vowel, which must stay on the line of its letter


def wrap(text: str, width: float, measure: Callable[[str], float]) -> list[str]:
    """Lines no wider than `width`, broken at spaces where there are any."""
    lines, rest = [], " ".join(text.split())
    while len(rest) > 1 and measure(rest) > width:
        end = max(1, min(len(rest) - 1, int(len(rest) * width / measure(rest)) + 4))
        while end > 1 and (measure(rest[:end]) > width or category(rest[end]) in _MARKS):
            end -= 1
        end = space if (space := rest.rfind(" ", 0, end + 1)) > 0 else end
        lines.append(rest[:end])
        rest = rest[end:].lstrip()
    return [*lines, rest]


class Canvas:
    """A picture that grows downwards as it is drawn on. Text is drawn as it stands: nothing in it is markup."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._image = Image.new("RGB", (width, 512), PAPER)

    def paste(self, image: Image.Image, left: int, top: int) -> None:
        self._reach(top + image.height)
        self._image.paste(image, (left, top))

    def text(
        self,
        text: str,
        left: float,
        top: int,
        width: float,
        size: int = 13,
        colour: Colour = INK,
        bold: bool = False,
        most_lines: int = 8,
        centred: bool = False,
    ) -> int:
        """Returns the top of the next line."""
        measure, step = partial(text_width, size=size, bold=bold), round(size * LINE_SPACING)
        lines = wrap(text[:2000], width, measure)
        if len(lines) > most_lines:
            lines = [*lines[: most_lines - 1], lines[most_lines - 1][:-1] + "…"]
        self._reach(top + step * len(lines))
        pen = ImageDraw.Draw(self._image)
        for number, line in enumerate(lines):
            indent = (width - measure(line)) / 2 if centred else 0
            draw_text(pen, line, left + indent, top + step * number, size, bold, fill=colour)
        return top + step * len(lines)

    def finish(self, height: int) -> Image.Image:
        self._reach(height)
        return self._image.crop((0, 0, self.width, height))

    def _reach(self, bottom: int) -> None:
        if bottom > self._image.height:
            larger = Image.new("RGB", (self.width, 2 * bottom), PAPER)
            larger.paste(self._image)
            self._image = larger


def stamped(image: Image.Image, note: str) -> Image.Image:
    """An RGB image with a short note in its top left corner."""
    pen, size = ImageDraw.Draw(marked := image.copy()), max(9, image.width // 48)
    draw_text(pen, note, 2, 1, size, False, fill="white", stroke_width=1, stroke_fill="black")
    return marked
