"""Text in any script. DejaVu Sans comes with matplotlib, and the system's fonts give the letters that it lacks.

matplotlib is imported inside the functions, so that a server does not wait for it to start.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from PIL import ImageDraw, ImageFont

Font = ImageFont.FreeTypeFont


def font_of(size: int, bold: bool) -> Font:
    return _opened(_own_file(bold), size)


def text_width(text: str, size: int, bold: bool) -> float:
    return sum(_opened(file, size).getlength(run) for file, run in runs(text, bold))


def draw_text(pen: ImageDraw.ImageDraw, text: str, left: float, top: int, size: int, bold: bool, **style: Any) -> None:
    """One line. `style` is Pillow's, such as `fill`."""
    baseline = top + font_of(size, bold).getmetrics()[0]
    for file, run in runs(text, bold):
        font = _opened(file, size)
        pen.text((left, baseline), run, font=font, anchor="ls", **style)
        left += font.getlength(run)


def families(text: str) -> list[str]:
    """What matplotlib needs for this text, by name and in order."""
    from matplotlib import font_manager

    files = dict.fromkeys([_own_file(False), *(file for file, _ in runs(text, False))])
    for file in files.keys() - {each.fname for each in font_manager.fontManager.ttflist}:
        font_manager.fontManager.addfont(file)  # Its list is cached from before this font was installed.
    return [font_manager.get_font(file).family_name for file in files]


def runs(text: str, bold: bool) -> Iterator[tuple[str, str]]:
    """The text in pieces, each with the file of a font that has its letters.

    A piece is shaped as a whole, which Hindi and Thai need. So a joiner stays in the piece of the letter before it.
    """
    own, file, start = _own_file(bold), "", 0
    for at, letter in enumerate(text):
        if ord(letter) in _letters(own):
            wanted = file if letter in "\u200c\u200d" and file else own
        else:
            wanted = next((each for each in _system_files(bold) if ord(letter) in _letters(each)), own)
        if wanted != file and at:
            yield file, text[start:at]
            start = at
        file = wanted
    yield file or own, text[start:]


@cache
def _opened(file: str, size: int) -> Font:
    return ImageFont.truetype(file, size)


@cache
def _own_file(bold: bool) -> str:
    import matplotlib

    return str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"))


@cache
def _system_files(bold: bool) -> list[str]:
    """Those that look most like DejaVu Sans come first."""
    from matplotlib.font_manager import findSystemFonts

    def unlike(file: str) -> tuple[bool, bool, bool, str]:
        name = Path(file).stem.lower()
        return "sans" not in name, "italic" in name or "oblique" in name, ("bold" in name) != bold, name

    return sorted(findSystemFonts(), key=unlike)


@cache
def _letters(file: str) -> frozenset[int]:
    """None for a font that cannot be drawn at any size, as colour emoji cannot, or that is damaged."""
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(file)
    except (OSError, RuntimeError):
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable and "lastresort" not in Path(file).stem.lower() else ())
