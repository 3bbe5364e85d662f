"""The gateway's budget rests on estimates from a file's header. These hold them to what the kernel counts."""

import json
import sys

import imagecodecs
import nibabel
import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from tests.files import dicom, encapsulated, instance, item, table, tiff
from tests.processes import run
from tests.support import ROOT, encode

SIDE = 3000
SLACK = 24 * 2**20  # imports and caches, which the budget counts once


def ramp(kind, *channels):
    values = np.add.outer(np.arange(SIDE) // 30, np.arange(SIDE) // 30).astype(kind)
    return np.repeat(values[..., None], channels[0], 2) if channels else values


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


def scaled_nifti():
    image = nibabel.Nifti1Image(ramp("i2"), np.eye(4))
    image.header.set_slope_inter(2, 1)
    return image.to_bytes()


def jpeg_2000(samples, model):
    return encapsulated(instance(samples, model), uid.JPEG2000Lossless, [imagecodecs.jpeg2k_encode(samples, mct=False)])


KINDS = {
    "grey png": lambda: encode(ramp("u1")),
    "rgb png": lambda: encode(ramp("u1", 3)),
    "rgba png": lambda: encode(ramp("u1", 4), exif=turned()),
    "palette png": lambda: encode(Image.fromarray(ramp("u1")).convert("P"), transparency=3),
    "16-bit png": lambda: encode(ramp("u2"), transparency=3),
    "16-bit rgba png": lambda: imagecodecs.png_encode(ramp("u2", 4)),
    "progressive jpeg": lambda: encode(Image.fromarray(ramp("u1", 3)).convert("CMYK"), "JPEG", progressive=True),
    "webp": lambda: encode(ramp("u1", 4), "WEBP", method=0),
    "grey tiff": lambda: tiff(ramp("u1"), compression="zlib"),
    "rgb tiff": lambda: tiff(ramp("u1", 3), compression="zlib", rowsperstrip=SIDE),
    "12-bit tiff": lambda: tiff(ramp("u2"), bitspersample=12),
    "premultiplied tiff": lambda: tiff(ramp("u1", 4), compression="zlib", extrasamples=["assocalpha"]),
    "float tiff": lambda: tiff(ramp("f4"), compression="zlib", rowsperstrip=SIDE),
    "double rgb tiff": lambda: tiff(ramp("f8", 3), compression="zlib", photometric="rgb", rowsperstrip=SIDE),
    "nifti": scaled_nifti,
    "ct": lambda: dicom(instance(ramp("i2"), RescaleSlope=2, RescaleIntercept=-9, PixelPaddingValue=0)),
    "deflated dicom": lambda: dicom(ramp("u2"), uid.DeflatedExplicitVRLittleEndian),
    "32-bit dicom": lambda: dicom(wide_dicom(), uid.DeflatedExplicitVRLittleEndian),
    "ybr dicom": lambda: dicom(instance(ramp("u1", 3), "YBR_FULL"), uid.DeflatedExplicitVRLittleEndian),
    "grey jpeg 2000": lambda: jpeg_2000(ramp("u2"), "MONOCHROME2"),
    "rgb jpeg 2000": lambda: jpeg_2000(ramp("u2", 3), "RGB"),
}


def wide_dicom():
    dataset = instance(ramp("u2"), RescaleSlope=2, PixelPaddingValue=0, VOILUTSequence=table(range(99), 0))
    dataset.update(item(BitsAllocated=32, BitsStored=32, HighBit=31, PixelData=ramp("u4").tobytes()))
    return dataset


def measure(folder, data, *arguments):
    (folder / "file").write_bytes(data)
    done = run([sys.executable, "-m", "tests.extended.peak_memory", folder / "file", *arguments], ROOT)
    assert done.returncode == 0, done.stderr
    print({name: round(value / SIDE**2, 1) for name, value in json.loads(done.stdout).items()}, "bytes a pixel")
    return json.loads(done.stdout)


@pytest.mark.parametrize("kind", KINDS)
def test_decoding_takes_no_more_than_was_set_aside(tmp_path, kind):
    data = KINDS[kind]()
    for window in ("null",) if kind in ("webp", "ybr dicom") else ("null", '"auto"'):
        found = measure(tmp_path, data, window)
        assert found["peak"] <= found["estimate"] + SLACK


@pytest.mark.parametrize("media_type", ["image/png", "application/dicom", "multipart/related"])
@pytest.mark.parametrize(("shape", "concepts"), [((SIDE, SIDE), 3), ((SIDE, SIDE), 0), ((1, 8192), 3), ((8192, 1), 0)])
def test_writing_takes_no_more_than_was_set_aside(spots, tmp_path, media_type, shape, concepts):
    data = encode(np.resize(ramp("u1"), shape))
    result = spots.explain(data, methods="grad_cam", fusion="none", concepts=concepts)
    (tmp_path / "result").write_text(result.model_dump_json())
    found = measure(tmp_path, data, "null", media_type, tmp_path / "result")
    assert found["peak"] <= found["estimate"] + SLACK
    assert found["answer"] <= found["most"]
