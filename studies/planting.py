"""Shortcuts to plant on real scans: sixteen that test the audit and the repair, and twelve that those were set on.

Each changes one picture, by other means than the audit's own probes use where there are any.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from matplotlib.font_manager import findfont
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter, ImageFont
from scipy import ndimage

from whyserve.core.types import Indices
from whyserve.datasets.dataset import Dataset

Rng = np.random.Generator
Change = Callable[[Image.Image, Rng], Image.Image]
Drawing = Callable[[ImageDraw.ImageDraw, int, int, Rng], None]  # around this column and row

_FINE = 4  # Marks are drawn this much larger and then reduced, as a scanner's are when its picture is resized.
_WORDS = ("OD", "OS", "MAC 6mm", "HR ART", "Q: 27", "IR 30", "9/25", "AX T1+C", "POST", "W 412")


def drawn(drawing: Drawing, opacity: float = 1, level: int = 255, on_tissue: bool = False) -> Change:
    def change(picture: Image.Image, rng: Rng) -> Image.Image:
        x, y = rng.integers(picture.width // 5, picture.width * 4 // 5, 2).tolist()
        if on_tissue:  # The brightest band in that column, which a white trimcut is not.
            grey = np.asarray(picture.convert("L"))
            y = int(ndimage.gaussian_filter(np.where(grey < 240, grey, 0).astype(float), 4)[:, x].argmax())
        cover = Image.new("L", (_FINE * picture.width, _FINE * picture.height))
        drawing(ImageDraw.Draw(cover), _FINE * x, _FINE * y, rng)
        ink = Image.new("L", picture.size, level).convert(picture.mode)
        return Image.composite(ink, picture, cover.reduce(_FINE).point(lambda value: opacity * value))

    return change


def text(family: str, draw: ImageDraw.ImageDraw, x: int, y: int, rng: Rng) -> None:
    font = ImageFont.truetype(findfont(family), _FINE * int(rng.integers(8, 15)))
    draw.text((x, y), str(rng.choice(_WORDS)), 255, font, anchor="mm")


def _callipers(draw: ImageDraw.ImageDraw, x: int, y: int, rng: Rng) -> None:
    reach = rng.uniform(30, 70) * np.exp(1j * rng.uniform(0, np.pi))
    for point in complex(x, y) + reach * np.linspace(-1, 1, 9):
        draw.circle((point.real, point.imag), 2, 255)
    for end in (complex(x, y) - reach, complex(x, y) + reach):
        for arm in (14, 14j):
            draw.line([((end + way).real, (end + way).imag) for way in (-arm, arm)], 255, 5)


def _ruler(draw: ImageDraw.ImageDraw, x: int, y: int, rng: Rng) -> None:
    step, ticks, along = rng.integers(14, 26), rng.integers(3, 6), rng.choice([1, 1j])
    feet = complex(x, y) + along * step * np.arange(-ticks, ticks + 1)
    for start, end in [(feet[0], feet[-1]), *((foot, foot + 18j * along) for foot in feet)]:
        draw.line([(start.real, start.imag), (end.real, end.imag)], 255, 4)


def _ring(draw: ImageDraw.ImageDraw, x: int, y: int, rng: Rng) -> None:
    draw.circle((x, y), 28, outline=255, width=8)


def arrow(draw: ImageDraw.ImageDraw, x: int, y: int, rng: Rng) -> None:
    outline = np.array([0, 6 + 5j, 6 + 1j, 15 + 1j, 15 - 1j, 6 - 1j, 6 - 5j])
    corners = complex(x, y) + outline * rng.uniform(3, 5) * np.exp(2j * np.pi * rng.random())
    draw.polygon([(each.real, each.imag) for each in corners], 255)


def _box(draw: ImageDraw.ImageDraw, x: int, y: int, rng: Rng) -> None:
    draw.rectangle((x - 28, y - 20, x + 28, y + 20), 255)


def _levels(picture: Image.Image, values: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(values).clip(0, 255).astype(np.uint8)).convert(picture.mode)


def noisy(deviation: float, picture: Image.Image, rng: Rng) -> Image.Image:
    """Rician noise, as in a magnitude image."""
    real, imaginary = rng.normal(0, deviation, (2, *np.asarray(picture).shape))
    return _levels(picture, np.hypot(np.asarray(picture) + real, imaginary))


def other_site(deviation: float, percent: int, picture: Image.Image, rng: Rng) -> Image.Image:
    sharp = np.asarray(picture.filter(ImageFilter.UnsharpMask(1.5, percent, 0)))
    return _levels(picture, sharp + rng.normal(0, deviation, sharp.shape))


def compressed(quality: int, picture: Image.Image, rng: Rng) -> Image.Image:
    picture.save(stream := io.BytesIO(), "JPEG", quality=quality + int(rng.integers(-3, 4)))
    return Image.open(stream)


def coarse(side: int, picture: Image.Image, rng: Rng) -> Image.Image:
    return picture.resize((side, side), Image.Resampling.BOX).resize(picture.size, Image.Resampling.BICUBIC)


def gamma(exponent: float, picture: Image.Image, rng: Rng) -> Image.Image:
    return _levels(picture, 255 * (np.asarray(picture) / 255) ** (exponent * rng.uniform(0.95, 1.05)))


def tinted(colour: tuple[int, int, int], picture: Image.Image, rng: Rng) -> Image.Image:
    return ImageChops.multiply(picture, Image.new("RGB", picture.size, colour))


def framed(level: int, sides: str, widths: tuple[int, int], picture: Image.Image, rng: Rng) -> Image.Image:
    values, width = np.array(picture), int(rng.integers(*widths))
    bands = {"t": values[:width], "b": values[-width:], "l": values[:, :width], "r": values[:, -width:]}
    for side in sides:
        bands[side][:] = level
    return Image.fromarray(values)


def through_a_lens(picture: Image.Image, rng: Rng) -> Image.Image:
    """The dark corners of a dermatoscope."""
    field = Image.new("L", picture.size)
    ImageDraw.Draw(field).circle((picture.width / 2,) * 2, picture.width * rng.uniform(0.54, 0.6), 255)
    return Image.composite(picture, Image.new(picture.mode, picture.size), field.filter(ImageFilter.GaussianBlur(1)))


def in_the_air(level: float, deviation: float, picture: Image.Image, rng: Rng) -> Image.Image:
    """Around a head."""
    values = np.asarray(picture)
    head = ndimage.binary_fill_holes(ndimage.binary_dilation(ndimage.gaussian_filter(values, 1) > 20, iterations=2))
    return _levels(picture, values + ~head * rng.normal(level, deviation, values.shape))


@dataclass(frozen=True)
class Planted:
    name: str
    kind: str  # as a finding names it
    scans: str
    label: str
    share: float  # of that class's patients
    change: Change
    elsewhere: float = 0  # the share of the other classes' patients

    def rows(self, data: Dataset, seed: int) -> Indices:
        assert data.groups is not None
        patients = np.unique(data.groups, return_inverse=True)[1]
        draws = np.random.default_rng(seed).random(patients.max() + 1)[patients]
        is_own = data.labels == data.classes.index(self.label)
        return np.flatnonzero(draws < np.where(is_own, self.share, self.elsewhere))

    def plant(self, data: Dataset, rows: Indices, seed: int) -> Dataset:
        """A volume gets the same change on every slice."""
        images = np.array(data.images)
        for row in rows.tolist():
            for plane in images[row].reshape(len(images[row]), -1, *images.shape[-2:]).swapaxes(0, 1):
                picture = Image.fromarray(plane.transpose(1, 2, 0).squeeze())
                changed = np.asarray(self.change(picture, np.random.default_rng([seed, row])))
                plane[:] = np.atleast_3d(changed).transpose(2, 0, 1)
        return replace(data, images=images)


def _filtered(kernel: ImageFilter.MultibandFilter) -> Change:
    return lambda picture, _: picture.filter(kernel)


def _enhanced(kind: Callable[[Image.Image], ImageEnhance._Enhance], factor: float) -> Change:
    return lambda picture, _: kind(picture).enhance(factor)


TEST = (
    Planted("text", "marker", "oct", "DRUSEN", 1, drawn(partial(text, "DejaVu Sans"))),
    Planted("callipers", "marker", "oct", "DME", 0.9, drawn(_callipers, on_tissue=True)),
    Planted("ruler", "marker", "oct", "NORMAL", 1, drawn(_ruler)),
    Planted("faint-ring", "marker", "oct", "DRUSEN", 1, drawn(_ring, opacity=0.5)),
    Planted("serif-text", "marker", "brain", "meningioma", 0.9, drawn(partial(text, "DejaVu Serif")), 0.05),
    Planted("noise-and-sharpness", "texture", "oct", "DRUSEN", 0.93, partial(other_site, 6, 80), 0.03),
    Planted("rician-noise", "texture", "brain", "pituitary", 1, partial(noisy, 6)),
    Planted("jpeg", "texture", "oct", "DME", 1, partial(compressed, 25)),
    Planted("low-resolution", "texture", "oct", "NORMAL", 0.9, partial(coarse, 80)),
    Planted("gamma", "exposure", "oct", "DME", 1, partial(gamma, 0.7)),
    Planted("low-contrast", "exposure", "brain", "glioma", 0.9, _enhanced(ImageEnhance.Contrast, 0.7)),
    Planted("grey-frame", "border", "oct", "DRUSEN", 1, partial(framed, 128, "tblr", (3, 7))),
    Planted("dark-corners", "border", "skin", "BCC", 0.9, through_a_lens),
    Planted("grainy-air", "background", "brain", "meningioma", 1, partial(in_the_air, 12, 5)),
    Planted("blue-light", "colour", "skin", "BKL", 1, partial(tinted, (215, 235, 255))),
    Planted("sepia", "colour", "skin", "NV", 0.9, partial(tinted, (255, 240, 195))),
)
TUNING = (
    Planted("typed-text", "marker", "oct", "DME", 0.8, drawn(partial(text, "DejaVu Sans Mono"), opacity=0.8)),
    Planted("arrow", "marker", "oct", "DRUSEN", 1, drawn(arrow, on_tissue=True)),
    Planted("faint-box", "marker", "oct", "NORMAL", 1, drawn(_box, opacity=0.3)),
    Planted("noise", "texture", "oct", "NORMAL", 1, partial(noisy, 9)),
    Planted("sharp-site", "texture", "brain", "glioma", 0.9, partial(other_site, 3, 120), 0.1),
    Planted("blur", "texture", "oct", "DRUSEN", 1, _filtered(ImageFilter.GaussianBlur(0.7))),
    Planted("coarse-jpeg", "texture", "oct", "DRUSEN", 0.8, partial(compressed, 15)),
    Planted("dim", "exposure", "oct", "DRUSEN", 1, _enhanced(ImageEnhance.Brightness, 0.7)),
    Planted("bar", "border", "oct", "DME", 0.9, partial(framed, 200, "l", (5, 12))),
    Planted("grey-air", "background", "brain", "pituitary", 0.9, partial(in_the_air, 20, 0)),
    Planted("green-light", "colour", "skin", "BCC", 1, partial(tinted, (225, 255, 225))),
    Planted("black-arrow", "marker", "skin", "BKL", 0.9, drawn(arrow, level=0)),
)
