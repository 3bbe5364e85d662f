"""TIFF files, through tifffile."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from PIL import TiffImagePlugin
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from whyserve.core.errors import NotAnImageError
from whyserve.core.options import Window
from whyserve.images.levels import Values, between, eight_bit
from whyserve.images.picture import Picture, Pictures, Reading, corrupt
from whyserve.images.readers import raster
from whyserve.images.readers.arrays import from_samples

# These inflate to no more than the size in the header.
_LOSSLESS = {COMPRESSION[name] for name in ("NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "LZMA", "ZSTD")}
# tifffile converts no colour model, and its picture codecs allocate whatever their stream asks for. Pillow's libtiff
# does the one and checks the other, and these pages have 8 bits at most, which it reads rightly.
_PILLOWS_COMPRESSIONS = {COMPRESSION[name] for name in ("CCITTRLE", "CCITTFAX3", "CCITTFAX4", "OJPEG", "JPEG", "WEBP")}
_CHANNELS = {PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.PALETTE: 1, PHOTOMETRIC.RGB: 3}


def is_tiff(data: bytes) -> bool:
    return re.match(rb"II[*+]\0|MM\0[*+]", data) is not None


def stacks(data: bytes, reading: Reading) -> list[list[int]]:
    """The frames' numbers, in runs of neighbours. A hyperstack has one for each channel and time."""
    with _open(data) as file:
        reading.check_volume(count := _frame_count(file), 0)
        _check_whole(file, data)
        if file.is_imagej or file.is_ome:
            series = file.series[0]
            outer = series.shape[: -len(file.pages.first.shape)]
            if "Z" in series.axes[: len(outer)] and math.prod(outer) == count:
                numbers = np.moveaxis(np.arange(count).reshape(outer), series.axes.index("Z"), -1)
                return numbers.reshape(-1, numbers.shape[-1]).tolist()
        if len(file.pages) == 1:
            return [list(range(count))]
        # A reduced page is a thumbnail.
        return [[at for at, page in enumerate(file.pages) if not page.aspage().is_reduced] or [0]]


def pictures(data: bytes, numbers: Sequence[int], reading: Reading) -> Pictures:
    with _open(data) as file:
        reading.check_frame(count := _frame_count(file))
        for number in numbers:
            yield replace(_picture(file, data, number, reading), frames=count)


@contextmanager
def _open(data: bytes) -> Iterator[TiffFile]:
    try:
        # Another file that an OME header names must never be opened.
        with TiffFile(io.BytesIO(data), _multifile=False) as file:
            yield file
    except Exception as error:
        raise raster.explained(error, "TIFF") from None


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


def _picture(file: TiffFile, data: bytes, number: int, reading: Reading) -> Picture:
    has_pages = len(file.pages) > 1
    page = file.pages[number if has_pages else 0].aspage()
    reading.check_size(page.imagewidth, page.imagelength, page.imagedepth)
    reading.check_size(page.tilewidth or 1, page.tilelength or 1, page.tiledepth)
    if page.compression not in _LOSSLESS | _PILLOWS_COMPRESSIONS:
        name = getattr(page.compression, "name", "an unknown scheme")
        raise NotAnImageError(
            f"This TIFF file is compressed by {name}, which is not read. Save it with LZW or Deflate."
        )
    if page.compression in _PILLOWS_COMPRESSIONS or page.photometric not in _CHANNELS:
        reading.check_memory(page.tilewidth * page.tilelength + page.imagewidth * page.imagelength, 30)
        image = TiffImagePlugin.TiffImageFile(io.BytesIO(data))
        image.seek(number)
        return raster.from_pillow(image, replace(reading, frame=number))
    if (
        page.dtype is None
        or page.dtype.kind not in "buif"
        or page.samplesperpixel > 4
        or (has_pages and page.is_volumetric)
    ):
        raise _unreadable_samples()
    is_plain = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) and page.dtype == np.uint8
    is_plain &= page.bitspersample == 8 and not (page.extrasamples or reading.window)
    pixels = page.imagewidth * page.imagelength * page.imagedepth
    pixels = max(pixels, page.tilewidth * page.tilelength * page.tiledepth)
    reading.check_memory(pixels, (2 if is_plain else 20) + 4 * page.samplesperpixel * page.dtype.itemsize)
    picture = _from_samples(page, _samples(file, page, data, 0 if has_pages else number), reading.window)
    orientation = page.tags.valueof("Orientation", 1)
    return replace(picture, orientation=int(orientation) if orientation in range(1, 9) else 1)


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


def _from_samples(page: TiffPage, samples: Values, window: Window | None) -> Picture:
    channels, extras = _CHANNELS[PHOTOMETRIC(page.photometric)], page.extrasamples
    # An RGB page with a fourth sample that it does not describe comes from a writer that meant alpha.
    has_alpha = any(extras[:1]) or (channels == 3 and samples.shape[2] == 4 and not extras)
    if samples.shape[2] < channels or (channels == 1 and samples.shape[2] > 1 + has_alpha):
        raise _unreadable_samples()
    samples, bits = samples[..., : channels + has_alpha], page.bitspersample
    if page.photometric == PHOTOMETRIC.PALETTE:
        assert page.colormap is not None
        table = (page.colormap >> 8 * (page.colormap.max() > 0xFF)).astype(np.uint8).T
        samples = np.dstack([table[samples[..., 0].astype(np.uint16)], samples[..., 1:].astype(np.uint8)])
    elif samples.dtype.kind == "u" and bits not in (8, 16, 32, 64) and (window is None or np.max(bits) < 8):
        samples = eight_bit(between(samples, 0, 2 ** np.max(bits) - 1))
    if extras[:1] == (EXTRASAMPLE.ASSOCALPHA,):
        samples = _unmultiplied(samples)
    if page.photometric != PHOTOMETRIC.MINISWHITE:
        return from_samples(samples, window, stretch=True)
    if samples.itemsize == 1 and samples.dtype.kind != "i":  # Here, a window is in the levels that are shown.
        return from_samples(np.dstack([~samples[..., :1], samples[..., 1:]]), window)
    picture = from_samples(samples, window, stretch=True)
    return replace(picture, image=picture.image.point([*range(255, -1, -1), *range(256 * has_alpha)]))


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
