"""Running out of GPU memory, with the allocators' errors raised by hand."""

import pytest
import torch

from tests.explain.toys import watch_passes
from tests.support import assert_same_map
from whyserve.core.errors import UnavailableError

OPTIONS = {"fuse": "smoothgrad,lime", "fusion": "mean", "latents": 0}
FAILURES = {
    "torch": torch.OutOfMemoryError("CUDA"),
    "onnx": RuntimeError("Failed to allocate memory for requested buffer of size 9"),
}


def limit(monkeypatch, limited, most_images):
    refused = []

    def check(library, images, outputs):
        if library == limited and images > most_images:
            refused.append(images)
            raise FAILURES[library]

    watch_passes(monkeypatch, check)
    return refused


@pytest.mark.parametrize("library", FAILURES)
def test_the_chunk_shrinks_and_the_answer_stays_the_same(tiny, bar, monkeypatch, library):
    expected = tiny.explain(bar, **OPTIONS)
    refused = limit(monkeypatch, library, 10)
    for found, other in zip(tiny.explain(bar, **OPTIONS).attributions, expected.attributions, strict=True):
        assert_same_map(found.values, other.values)
    assert refused


def test_no_room_for_one_image_is_a_clear_error(tiny, bar, monkeypatch):
    limit(monkeypatch, "torch", 0)
    with pytest.raises(UnavailableError, match="GPU's memory"):
        tiny.explain(bar, **OPTIONS)
