"""Valid files with seeded damage. A hang would end in the client's timeout."""

import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from tests.decoding import COLOUR, GREY
from tests.files import dicom, instance, png, table, without_meta
from tests.images.dicom.test_display import LOSSLESS, SIGNED
from tests.images.test_twins import oriented
from tests.support import encode

PAGES = {"save_all": True, "append_images": [Image.fromarray(COLOUR[::-1])]}
FILES = {
    "png": encode(COLOUR, **PAGES),
    "deep png": png(COLOUR.astype(int) * 257, 16, 2, True, tRNS=bytes(6)),
    "jpeg": oriented(COLOUR, 6, "JPEG", progressive=True),
    "tiff": encode(COLOUR, "TIFF", compression="tiff_lzw", **PAGES),
    "deep tiff": encode(GREY.astype(np.uint16), "TIFF"),
    "bmp": encode(Image.fromarray(COLOUR).convert("P"), "BMP"),
    "webp": encode(COLOUR, "WEBP", **PAGES),
    "jpeg dicom": dicom(GREY, uid.JPEGBaseline8Bit),
    "bare dicom": without_meta(dicom(instance(np.stack([GREY] * 2), VOILUTSequence=table(range(9), 0)))),
    **{
        syntax.keyword: dicom(instance(SIGNED, WindowCenter=9, WindowWidth=99, RescaleSlope=2), syntax)
        for syntax in LOSSLESS
    },
}


def mutations(data, count, seed):
    """Most edits fall in the first kilobyte, where the headers are."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        damaged = bytearray(data)
        for _ in range(rng.integers(1, 4)):
            at, kind = rng.integers(min(len(damaged), rng.choice([100, 1000, 1000, 10**9]))), rng.integers(8)
            if kind < 5:
                damaged[at] = rng.integers(256)
            else:
                damaged[at : at + 4] = [b"\xff" * 4, bytes(4), b""][kind - 5]
        yield bytes(damaged[: rng.integers(1, len(damaged))] if rng.random() < 0.1 else damaged)


def statuses(server, data, count, seed=0):
    found = []
    for number, damaged in enumerate(mutations(data, count, seed)):
        options = [{}, {}, {"frame": 1}, {"window": "auto"}][number % 4]
        response = server.http.post("/predict", params={"model": "digits", **options}, content=damaged)
        assert response.status_code in (200, 400, 413, 415, 422), number
        assert "Jane" not in response.text
        found.append(response.status_code)
    return found


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_answered_or_refused(server, name):
    assert server.http.post("/predict?model=digits", content=FILES[name]).status_code == 200
    assert set(statuses(server, FILES[name], 32)) != {200}
    assert "Jane" not in server.log
