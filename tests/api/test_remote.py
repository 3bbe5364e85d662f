"""`whyserve.connect`, held to `whyserve.load`."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

import whyserve
from tests.files import dicom, series
from tests.processes import free_port
from tests.support import EXAMPLES, assert_same_map, encode

PIXELS = np.asarray(Image.open(EXAMPLES[1]).resize((40, 30)))


def turned():
    (exif := Image.Exif())[0x0112] = 6
    return Image.open(io.BytesIO(encode(np.rot90(PIXELS), exif=exif)))


SOURCES = {
    "path": lambda: (str(EXAMPLES[1]), {}),
    "bytes": lambda: (bytearray(encode(PIXELS)), {"include": ["input"]}),
    "array": lambda: (PIXELS.astype(np.int16) - 9, {"window": (100, 220)}),
    "tensor": lambda: (torch.tensor(PIXELS[None] / 255), {}),
    "turned picture": lambda: (turned(), {}),
    "transparent picture": lambda: (Image.fromarray(np.dstack([np.full_like(PIXELS, 255), PIXELS])), {}),
    "16-bit picture": lambda: (Image.fromarray(PIXELS.astype(np.uint16) * 9), {"window": "auto"}),
    "volume": lambda: (dicom(np.stack([PIXELS] * 3)), {"frame": None}),
}


@pytest.fixture(scope="module")
def remote(server):
    return whyserve.connect(server.url, "digits")


@pytest.mark.parametrize("kind", SOURCES)
def test_whatever_a_local_model_takes_gets_its_answer(remote, digits, kind):
    (ours, options), (theirs, _) = SOURCES[kind](), SOURCES[kind]()
    found, expected = remote.predict(ours, **options), digits.predict(theirs, **options)
    assert found.prediction.logits == pytest.approx(expected.prediction.logits, abs=1e-4)
    assert (found.geometry, found.warnings, found.frame) == (expected.geometry, expected.warnings, expected.frame)
    np.testing.assert_array_equal(found.input, expected.input)


def test_a_series_is_explained_drawn_and_saved(remote, digits, tmp_path):
    (folder := tmp_path / "series").mkdir()
    for at, each in enumerate(series([PIXELS] * 3)):
        (folder / f"{at}.dcm").write_bytes(dicom(each))
    options = {"methods": ["saliency"], "latents": [1, 3], "include": []}
    found, expected = (each.explain(folder, **options) for each in (remote, digits))
    assert_same_map(found.attributions[0].values, expected.attributions[0].values)
    found.save(tmp_path / "out")
    assert (tmp_path / "out/segmentation.dcm").exists()
    assert (remote.name, remote.version, remote.labels) == (digits.name, digits.version, digits.labels)


def test_a_bad_image_is_one_row_and_a_bad_option_is_none(remote):
    table = remote.predict([EXAMPLES[0], b"text", PIXELS]).to_dataframe()
    assert (list(table.label.dropna()), list(table.error.isna())) == (["2", "3"], [True, False, True])
    with pytest.raises(whyserve.WhyserveError, match="Bad option 'normal'"):
        remote.predict(EXAMPLES, normal="none of them")


def test_mistakes_are_named_on_connecting(server):
    for arguments, cause in (
        ([server.url], "several models"),
        ([server.url, "digitz"], "no model"),
        ([f"http://127.0.0.1:{free_port()}"], "cannot be reached"),
        ([server.url, "digits", "secret\nkey"], "^The key has characters [^\n]*$"),
    ):
        with pytest.raises(whyserve.WhyserveError, match=cause):
            whyserve.connect(*arguments)
