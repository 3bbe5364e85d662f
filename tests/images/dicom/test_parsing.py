import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from pydicom import uid

from tests.decoding import GREY, decode
from tests.files import dicom, instance, item, without_meta
from whyserve.core.errors import MalformedInputError, NotAnImageError, TooLargeError
from whyserve.images.dicom.parsing import read_image
from whyserve.images.dicom.remote_file import RemoteFile
from whyserve.images.readers.base import ReadOptions

DEFLATED = uid.DeflatedExplicitVRLittleEndian


def bomb(dataset, tag, megabytes=200):
    """A small deflated file whose last element is a long run of zeros."""
    del dataset.PixelData
    data, packer = dicom(dataset, DEFLATED), zlib.compressobj(1, wbits=-zlib.MAX_WBITS)
    header = zlib.decompress(body := without_meta(data), -zlib.MAX_WBITS)
    parts = [header, struct.pack("<HH2sxxI", *tag, b"OB", megabytes * 2**20), *[bytes(2**20)] * megabytes]
    return data.removesuffix(body) + b"".join(map(packer.compress, parts)) + packer.flush()


@pytest.mark.parametrize(
    ("kind", "said"),
    [(uid.RTPlanStorage, "RT Plan"), (uid.EncapsulatedPDFStorage, "PDF"), ("1.2.3.Jane", "unknown kind")],
)
@pytest.mark.filterwarnings("ignore:Invalid value")
def test_an_object_with_no_pixels_is_named_from_the_standards_list(kind, said):
    with pytest.raises(NotAnImageError, match=said) as caught:
        decode(dicom(item(SOPClassUID=kind, SOPInstanceUID="1.2", PatientName="Jane")))
    assert "Jane" not in str(caught.value)


def test_video_is_named():
    data = dicom(GREY, uid.JPEGBaseline8Bit).replace(
        b"\x16\x001.2.840.10008.1.2.4.50", b"\x18\x001.2.840.10008.1.2.4.102\0"
    )
    with pytest.raises(NotAnImageError, match=r"video"):
        decode(data)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, DEFLATED, uid.RLELossless, uid.JPEGBaseline8Bit])
@pytest.mark.parametrize("kept", [140, 360, -100])
def test_a_truncated_file_is_malformed(syntax, kept):
    with pytest.raises(MalformedInputError, match="truncated"):
        decode(dicom(GREY, syntax)[:kept])


def test_too_many_pixels_are_refused_from_the_header():
    with pytest.raises(TooLargeError, match="60000 x 50000"):
        decode(dicom(instance(GREY, Rows=50_000, Columns=60_000)))


@pytest.mark.parametrize(
    ("attributes", "tag", "cause"),
    [
        ({"Rows": 20_000, "Columns": 10_000}, (0x7FE0, 0x0010), "10000 x 20000"),
        ({"Rows": 1000, "Columns": 1000, "NumberOfFrames": 200}, (0x7FE0, 0x0010), "200 frames"),
        ({}, (0x0029, 0x1010), "header inflates"),
    ],
)
def test_a_deflated_file_is_refused_without_being_inflated(attributes, tag, cause):
    data = bomb(instance(GREY, **attributes), tag)
    tracemalloc.start()
    with pytest.raises(TooLargeError, match=cause):
        read_image(RemoteFile(lambda start, length: data[start : start + length], len(data)), ReadOptions())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 2**20


@pytest.mark.parametrize(
    ("syntax", "layout"), [(uid.JPEGBaseline8Bit, ">BHH"), (uid.JPEGLSLossless, ">BHH"), (uid.JPEG2000Lossless, ">HII")]
)
def test_a_codestream_may_not_be_larger_than_the_header_says(syntax, layout):
    before = 8 if layout == ">BHH" else 0  # the precision, or the capabilities
    true, huge = (struct.pack(layout, before, side, side) for side in (60, 30_000))
    data = dicom(np.tile(GREY, (3, 2)), syntax).replace(true, huge, 1)
    with pytest.raises(MalformedInputError, match="not of the size"):
        decode(data)
