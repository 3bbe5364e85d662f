"""TIFF files, through tifffile."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import TiffImagePlugin
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from whyserve.core.errors import NotAnImageError
from whyserve.core.types import Values
from whyserve.images.display import between, channels_first, eight_bit
from whyserve.images.geometry import TURNS
from whyserve.images.image import Image
from whyserve.images.readers import raster
from whyserve.images.readers.base import Images, Reader, ReadOptions, Stacks, corrupt, image_of

# These inflate to no more than the size in the header.
_LOSSLESS = {COMPRESSION[name] for name in ("NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "LZMA", "ZSTD")}
# tifffile converts no colour model, and its picture codecs allocate whatever their stream asks for. Pillow's libtiff
# does the one and checks the other, and these pages have 8 bits at most, which it reads rightly.
_PILLOWS_COMPRESSIONS = {COMPRESSION[name] for name in ("CCITTRLE", "CCITTFAX3", "CCITTFAX4", "OJPEG", "JPEG", "WEBP")}
_CHANNELS = {PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.PALETTE: 1, PHOTOMETRIC.RGB: 3}


class TiffReader(Reader):
    """A frame is a page, or three pages that hold its red, green and blue."""

    def __init__(self, data: bytes, options: ReadOptions) -> None:
        self._data, self._options = data, options
        with self._open() as file:
            self._pages = _frame_count(file)
            self._axes = _page_axes(file, self._pages)
            self._colours = _colour_order(file) if self._axes.get("C") == 3 else None

    @property
    def count(self) -> int:
        return self._pages // 3 if self._colours else self._pages

    def stacks(self) -> Stacks:
        """A hyperstack has one for each channel and time."""
        self._options.check_volume(self.count, 0)
        axes = {axis: side for axis, side in self._axes.items() if not (self._colours and axis == "C")}
        with self._open() as file:
            _check_whole(file, self._data)
            if "Z" in axes:
                numbers = np.moveaxis(np.arange(self.count).reshape(list(axes.values())), list(axes).index("Z"), -1)
                return numbers.reshape(-1, axes["Z"]).tolist()
            if len(file.pages) == 1 or self._colours:
                return super().stacks()
            # A reduced page is a thumbnail.
            return [[at for at, page in enumerate(file.pages) if not page.aspage().is_reduced] or [0]]

    def images(self, numbers: Sequence[int]) -> Images:
        with self._open() as file:
            for number in numbers:
                yield (
                    self._colour_frame(file, number)
                    if self._colours
                    else _page(file, self._data, number, self._options)
                )

    def _colour_frame(self, file: TiffFile, number: int) -> Image:
        pages = np.arange(self._pages).reshape(list(self._axes.values()))
        pages = np.moveaxis(pages, list(self._axes).index("C"), -1).reshape(-1, 3)[number, self._colours]
        options = replace(self._options, neighbours=3 * self._options.neighbours)  # for the memory of three pages
        planes = [_page(file, self._data, page, options) for page in pages.tolist()]
        return replace(planes[0], values=np.concatenate([plane.values for plane in planes]))

    @contextmanager
    def _open(self) -> Iterator[TiffFile]:
        # Another file that an OME header names must never be opened.
        with raster.explained("TIFF"), TiffFile(io.BytesIO(self._data), _multifile=False) as file:
            yield file


def _page_axes(file: TiffFile, count: int) -> dict[str, int]:
    """The axes that an ImageJ, OME or tifffile header lays the pages out along, with their lengths."""
    if count == 1 or not (file.is_imagej or file.is_ome or file.is_shaped):
        return {}
    series = file.series[0]
    axes = dict(zip(series.axes, series.shape[: -len(file.pages.first.shape)], strict=False))
    return axes if math.prod(axes.values()) == count else {}


def _colour_order(file: TiffFile) -> list[int] | None:
    """Which of three channels are red, green and blue. None if they are separate images, such as three stains."""
    if file.pages.first.samplesperpixel != 1:
        return None
    tables = (file.imagej_metadata or {}).get("LUTs", ())
    channels = re.findall(r"<(?:\w+:)?Channel\s[^>]*", file.ome_metadata or "")[:3]
    names = [name.lower() for each in channels for name in re.findall(r'\sName="([^"]*)"', each)]
    colours = [int(colour) >> 8 & 0xFFFFFF for each in channels for colour in re.findall(r'\sColor="(-?\d+)"', each)]
    colours += [int.from_bytes(np.asarray(table, np.uint8)[:, -1].tobytes()) for table in tables]
    for found, primaries in ((names, ("red", "green", "blue")), (names, "rgb"), (colours, (0xFF0000, 0xFF00, 0xFF))):
        if len(found) == 3 and set(found) == set(primaries):
            return [[*found].index(each) for each in primaries]
    if file.is_imagej:
        return [0, 1, 2] if (file.imagej_metadata or {}).get("mode") == "composite" and not colours else None
    is_unnamed = all(re.fullmatch(r"(channel|ch|c)?[ :_-]*[\d:]*", name) for name in names)
    return [0, 1, 2] if is_unnamed and set(colours) <= {0xFFFFFF} and file.pages.first.dtype == np.uint8 else None


def _frame_count(file: TiffFile) -> int:
    """ImageJ describes only the first frame of a large stack, and writes the others straight after it."""
    first = file.pages.first
    if len(file.pages) > 1:
        return len(file.pages)
    if first.is_final and file.imagej_metadata:
        return int(file.imagej_metadata.get("images", 1))
    if first.is_final and first.is_shaped and file.series[0].is_truncated:
        return file.series[0].size // first.size
    return first.imagedepth


def _check_whole(file: TiffFile, data: bytes) -> None:
    """tifffile takes a chain of pages that breaks off for one that ends."""
    end = file.pages.next_page_offset or 0
    if not file.is_scanimage and data[end : end + file.tiff.offsetsize].strip(b"\0"):
        raise corrupt("TIFF")


def _page(file: TiffFile, data: bytes, number: int, options: ReadOptions) -> Image:
    has_pages = len(file.pages) > 1
    page = file.pages[number if has_pages else 0].aspage()
    options.check_size(page.imagewidth, page.imagelength, page.imagedepth)
    options.check_size(page.tilewidth or 1, page.tilelength or 1, page.tiledepth)
    if page.compression not in _LOSSLESS | _PILLOWS_COMPRESSIONS:
        name = getattr(page.compression, "name", "an unknown scheme")
        raise NotAnImageError(
            f"This TIFF file is compressed by {name}, which is not read. Save it with LZW or Deflate."
        )
    if page.compression in _PILLOWS_COMPRESSIONS or page.photometric not in _CHANNELS:
        options.check_memory(page.tilewidth * page.tilelength + page.imagewidth * page.imagelength, 30)
        image = TiffImagePlugin.TiffImageFile(io.BytesIO(data))
        image.seek(number)
        return raster.from_pillow(image, options)
    if (
        page.dtype is None
        or page.dtype.kind not in "buif"
        or page.samplesperpixel > 4
        or (has_pages and page.is_volumetric)
    ):
        raise _unreadable_samples()
    is_plain = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) and page.dtype == np.uint8
    is_plain &= page.bitspersample == 8 and not (page.extrasamples or options.window)
    pixels = page.imagewidth * page.imagelength * page.imagedepth
    pixels = max(pixels, page.tilewidth * page.tilelength * page.tiledepth)
    options.check_memory(pixels, (2 if is_plain else 20) + 4 * page.samplesperpixel * page.dtype.itemsize)
    found = _from_samples(page, _samples(file, page, data, 0 if has_pages else number))
    orientation = page.tags.valueof("Orientation", 1)
    return replace(found, display=replace(found.display, orientation=int(orientation) if orientation in TURNS else 1))


def _samples(file: TiffFile, page: TiffPage, data: bytes, layer: int) -> Values:
    """[H, W, samples]."""
    if not any(page.databytecounts) or max(page.dataoffsets) >= len(data):
        raise corrupt("TIFF")
    if layer and not page.is_volumetric:
        assert page.dtype
        start = page.dataoffsets[0] + layer * page.nbytes
        values = np.frombuffer(data, page.dtype.newbyteorder(file.byteorder), page.size, start).astype(page.dtype)
        layer = 0
    else:
        values = page.asarray(maxworkers=1)
    planes = values.reshape(page.shaped)[:, layer]  # [separate samples, H, W, interleaved samples]
    return planes[0] if len(planes) == 1 else planes[..., 0].transpose(1, 2, 0)


def _from_samples(page: TiffPage, samples: Values) -> Image:
    channels, extras = _CHANNELS[PHOTOMETRIC(page.photometric)], page.extrasamples
    # An RGB page with a fourth sample that it does not describe comes from a writer that meant alpha.
    has_alpha = any(extras[:1]) or (channels == 3 and samples.shape[2] == 4 and not extras)
    if samples.shape[2] < channels or (channels == 1 and samples.shape[2] > 1 + has_alpha):
        raise _unreadable_samples()
    samples, bits = samples[..., : channels + has_alpha], page.bitspersample
    hints: dict[str, Any] = {}
    if page.photometric == PHOTOMETRIC.PALETTE:
        assert page.colormap is not None
        table = (page.colormap >> 8 * (page.colormap.max() > 0xFF)).astype(np.uint8).T
        samples = np.dstack([table[samples[..., 0].astype(np.uint16)], samples[..., 1:].astype(np.uint8)])
    elif samples.dtype.kind == "u" and bits not in (8, 16, 32, 64):
        if (top := 2 ** int(np.max(bits)) - 1) < 255 or has_alpha:  # Pillow widens a PNG's few bits in the same way.
            samples = eight_bit(between(samples, 0, top))
        else:
            hints["value_range"] = (0, top)
    if extras[:1] == (EXTRASAMPLE.ASSOCALPHA,):
        samples = _unmultiplied(samples)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        if samples.itemsize == 1 and samples.dtype.kind != "i":  # Here, a window is in the levels that are shown.
            samples = np.dstack([~samples[..., :1], samples[..., 1:]])
        else:
            hints["is_inverted"] = True
    image = image_of(channels_first(samples))
    return replace(image, display=replace(image.display, **hints))


def _unmultiplied(samples: Values) -> Values:
    top = np.iinfo(samples.dtype).max if samples.dtype.kind in "ui" else 1
    alpha = samples[..., -1:]
    colour = np.divide(
        samples[..., :-1] * np.float32(top), alpha, where=alpha > 0, out=np.zeros_like(samples[..., :-1], np.float32)
    )
    return np.dstack([colour.clip(0, top).astype(samples.dtype), alpha])


def _unreadable_samples() -> NotAnImageError:
    return NotAnImageError(
        "This TIFF file's kind of samples cannot be read. Save it as grey or RGB, with one page for each frame."
    )


READER = TiffReader
