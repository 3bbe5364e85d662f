"""Concepts, as numbered outlines on a scan."""

import numpy as np
from PIL import Image, ImageDraw

from whyserve.core.results import Attribution, ConceptContribution, ExplainResult
from whyserve.core.types import Floats
from whyserve.render.figures.canvas import Colour
from whyserve.render.figures.fonts import font_of
from whyserve.render.figures.overlays import darken_unseen, overlay, scale_of
from whyserve.render.figures.patches import OUTLINE_LEVEL, strength

# Okabe and Ito's, which colour-blind readers tell apart. The numbers serve on a grey monitor.
COLOURS: tuple[Colour, ...] = ((255, 194, 10), (86, 180, 233), (0, 200, 140), (230, 121, 190), (240, 110, 20))
_BLACK = (0, 0, 0)
# A concept below this share of the strongest is listed as faint. An outline would claim more than the scan shows.
_FAINTEST = 0.2


def drawn_concepts(result: ExplainResult) -> list[ConceptContribution]:
    """The concepts that get an outline. They come first in the result, so an outline's number is its place there."""
    items = result.concepts.items[: len(COLOURS)] if result.concepts else []
    return [each for each in items if not is_faint(each, items[0])]


def is_faint(item: ConceptContribution, strongest: ConceptContribution) -> bool:
    return abs(item.contribution) <= _FAINTEST * abs(strongest.contribution)


def with_concepts(result: ExplainResult, scan: Image.Image, under: Attribution | None = None) -> Image.Image:
    """The upright scan, with the result's concepts outlined, perhaps over one of its maps."""
    crop = result.geometry.crop
    ground = overlay(scan, under.values, scale_of(under), crop) if under else darken_unseen(scan, crop)
    return outlined(ground, [each.values for each in drawn_concepts(result)], crop)


def outlined(
    scan: Image.Image, maps: list[Floats], crop: list[float] | None = None, numbered: bool = True
) -> Image.Image:
    """The scan with each map's outline. Nothing inside one is tinted, so a reader still sees what it points at."""
    from skimage.measure import find_contours  # Here, so that a server does not wait for it to start.

    image = scan.convert("RGB")
    pen, side = ImageDraw.Draw(image), min(image.size)
    corners = np.reshape(crop or [0, 0, 1, 1], (2, 2)) * image.size
    badges: list[tuple[Floats, int]] = []
    for number, values in reversed(list(enumerate(maps))):
        # The padding closes an outline that reaches the edge.
        lines = sorted(find_contours(np.pad(strength(values), 1), OUTLINE_LEVEL), key=len)
        for line in lines:
            points = corners[0] + (line[:, ::-1] - 0.5) / values.shape[::-1] * (corners[1] - corners[0])
            points = points.clip(0, np.subtract(image.size, 1))
            width = max(1, round(side / (170 if number == 0 else 300)))
            pen.line(points.ravel().tolist(), COLOURS[number], width, joint="curve")
        if lines and numbered and (radius := side // 40) >= 5:
            badges.append((_clear_place(points, [place for place, _ in badges], radius, image.size), number))
    for (x, y), number in badges:
        draw_badge(pen, number, x, y, side // 40)
    return image


def _clear_place(points: Floats, taken: list[Floats], radius: int, size: tuple[int, int]) -> Floats:
    """The highest point of an outline that leaves room for its number."""
    places = (points[np.argsort(points[:, 1])] - [0, radius]).clip(radius, np.subtract(size, radius + 1))
    return next(
        (each for each in places if all(np.hypot(*(each - other)) > 2.2 * radius for other in taken)), places[0]
    )


def draw_badge(pen: ImageDraw.ImageDraw, number: int, x: float, y: float, radius: int) -> None:
    pen.circle((x, y), radius, COLOURS[number])
    pen.text((x, y), str(number + 1), _BLACK, font_of(round(1.4 * radius), True), anchor="mm")
