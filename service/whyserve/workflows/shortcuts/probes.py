"""Probes: the ways in which a scanner, its settings or an export changes a whole picture, each with one strength.

Each function takes a [C, H, W] plane in [0, 1]. A strength of 0 changes nothing.
"""

import io
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from whyserve.core.types import Floats
from whyserve.images.display import eight_bit
from whyserve.workflows.shortcuts.background import background_mask
from whyserve.workflows.shortcuts.shortcut import Kind, Rng, planes_of

# Red, green and blue as directions in the plane of colours that have no grey in them.
_PRIMARIES = np.exp(2j * np.pi * np.arange(3) / 3).reshape(3, 1, 1)


def _tint(*gains: float) -> Callable[[Floats, float, Rng], Floats]:
    return lambda plane, strength, _: plane * np.exp(strength * np.reshape(gains, (3, 1, 1)))


def _chroma(plane: Floats) -> np.ndarray:
    return (plane * _PRIMARIES).sum(0)


def _with_chroma(plane: Floats, chroma: np.ndarray) -> Floats:
    """Each pixel keeps its grey level."""
    return plane.mean(0) + 2 / 3 * (chroma * _PRIMARIES.conj()).real


def _hue(plane: Floats, angle: float, rng: Rng) -> Floats:
    """Turn the colours until their mean has this angle. Red is at 2π, since 0 stands for no change."""
    return _with_chroma(plane, (chroma := _chroma(plane)) * np.exp(1j * (angle - np.angle(chroma.mean()))))


def _blurred(plane: Floats, sigma: float) -> Floats:
    return gaussian_filter(plane, (0, sigma, sigma))


def _noise(plane: Floats, rng: Rng) -> Floats:
    return rng.standard_normal(plane.shape, np.float32)


def _coarse_noise(plane: Floats, deviation: float, rng: Rng) -> Floats:
    """Noise as it is once a scan has been enlarged."""
    grain = _blurred(_noise(plane, rng), 0.8)
    return plane + deviation * grain / grain.std()


def resized(picture: Floats, size: tuple[int, ...], how: Image.Resampling = Image.Resampling.LANCZOS) -> Floats:
    """To these rows and columns."""
    if picture.shape[-2:] == size:
        return picture
    planes = map(Image.fromarray, picture.astype(np.float32).reshape(-1, *picture.shape[-2:]))
    return np.reshape([np.asarray(each.resize((size[1], size[0]), how)) for each in planes], picture.shape[:-2] + size)


def _resolution(plane: Floats, loss: float, rng: Rng) -> Floats:
    smaller = tuple(max(2, round(side / (1 + loss))) for side in plane.shape[1:])
    return resized(resized(plane, smaller, Image.Resampling.HAMMING), plane.shape[1:], Image.Resampling.BICUBIC)


def _compression(plane: Floats, coarseness: float, rng: Rng) -> Floats:
    """JPEG, whose steps are this multiple of the standard ones. So 1 is a quality of 50, and 2 is one of 25."""
    quality = round(50 / coarseness if coarseness > 1 else 100 - 50 * coarseness)

    def saved(levels: np.ndarray) -> np.ndarray:
        Image.fromarray(levels).save(stream := io.BytesIO(), "JPEG", quality=max(1, quality))
        return np.asarray(Image.open(stream), np.float32) / 255

    levels = eight_bit(plane)
    return saved(levels.transpose(1, 2, 0)).transpose(2, 0, 1) if len(plane) == 3 else np.stack([*map(saved, levels)])


class Probe(NamedTuple):
    kind: Kind
    change: Callable[[Floats, float, Rng], Floats]
    strengths: tuple[float, ...]  # that a search tries first
    more: str  # what a scan has with a positive strength
    less: str = ""  # and with a negative one, where there is such. It undoes the positive one.


def _either_way(*strengths: float) -> tuple[float, ...]:
    return *strengths, *(-each for each in strengths)


_FACTORS, _LEVELS = _either_way(0.1, 0.2, 0.4, 0.7), _either_way(0.02, 0.05, 0.12)
_DEVIATIONS = (0.007, 0.015, 0.03, 0.06, 0.12)

# In the order in which they are applied.
PROBES = {
    "hue": Probe("colour", _hue, tuple(np.arange(1, 13) * np.pi / 6), "one hue"),
    "warmth": Probe("colour", _tint(0.5, 0, -0.5), _FACTORS, "a warmer colour", "a bluer colour"),
    "tint": Probe("colour", _tint(-0.5, 0.5, -0.5), _FACTORS, "a green tint", "a magenta tint"),
    "saturation": Probe(
        "colour", lambda x, s, _: _with_chroma(x, _chroma(x) * np.exp(s)), _FACTORS, "stronger colours", "paler colours"
    ),
    "gamma": Probe("exposure", lambda x, s, _: x ** np.exp(s), _FACTORS, "darker shadows", "brighter shadows"),
    "brightness": Probe("exposure", lambda x, s, _: x * np.exp(s), _FACTORS, "more brightness", "less brightness"),
    "contrast": Probe(
        "exposure", lambda x, s, _: x.mean() + (x - x.mean()) * np.exp(s), _FACTORS, "more contrast", "less contrast"
    ),
    "black_level": Probe("exposure", lambda x, s, _: x + s, _LEVELS, "a higher black level", "a lower black level"),
    "background_level": Probe(
        "background", lambda x, s, _: x + s * background_mask(x), _LEVELS, "a paler background", "a darker background"
    ),
    "background_noise": Probe(
        "background", lambda x, s, rng: x + s * _noise(x, rng) * background_mask(x), _DEVIATIONS, "a grainy background"
    ),
    "resolution": Probe("texture", _resolution, (0.25, 0.5, 1, 2), "a lower resolution"),
    "blur": Probe("texture", lambda x, s, _: _blurred(x, s), (0.4, 0.5, 0.7, 1, 1.5), "less sharpness"),
    "sharpness": Probe("texture", lambda x, s, _: x + s * (x - _blurred(x, 1.5)), (0.25, 0.5, 1, 2), "more sharpness"),
    "coarse_sharpness": Probe(
        "texture", lambda x, s, _: x + s * (x - _blurred(x, 3)), (0.25, 0.5, 1), "more sharpness"
    ),
    "noise": Probe("texture", lambda x, s, rng: x + s * _noise(x, rng), _DEVIATIONS, "more noise"),
    "rician_noise": Probe(
        "texture", lambda x, s, rng: np.hypot(x + s * _noise(x, rng), s * _noise(x, rng)), _DEVIATIONS, "more noise"
    ),
    "coarse_noise": Probe("texture", _coarse_noise, _DEVIATIONS, "a coarser grain"),
    "compression": Probe("texture", _compression, (0.3, 0.6, 1, 2, 4), "the traces of JPEG compression"),
}
_COLOURS = {name for name, probe in PROBES.items() if probe.kind == "colour"}


def is_grey(picture: Floats) -> bool:
    return bool((picture == picture[:1]).all())


def apply(strengths: Mapping[str, float], picture: Floats, rng: Rng) -> Floats:
    """The picture after these probes. Whatever the model's preprocessing has left outside [0, 1] stays so."""
    changed = picture.astype(np.float32)
    for plane in planes_of(changed):
        plane -= (values := plane.clip(0, 1))
        # A grey scan in three channels has the same noise in each, and stays grey unless it is given a colour.
        values = values[:1] if is_grey(values) and not _COLOURS & strengths.keys() else values
        for name, probe in PROBES.items():
            if strength := strengths.get(name):
                values = probe.change(values, strength, rng).clip(0, 1)
        plane += values
    return changed
