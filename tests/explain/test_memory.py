"""Running out of GPU memory, with the allocators' errors raised by hand."""

import pytest
import torch

from tests.support import assert_same_map
from whyserve.errors import UnavailableError
from whyserve.explain.readout import Readout
from whyserve.inference import Graph

OPTIONS = {"fuse": "smoothgrad,lime", "fusion": "mean", "latents": 0}
FAILURES = {
    "torch": (Readout, "gradients", torch.OutOfMemoryError("CUDA")),
    "onnx": (Graph, "__call__", RuntimeError("Failed to allocate memory for requested buffer of size 9")),
}


def limit(monkeypatch, library, most_images):
    owner, name, error = FAILURES[library]
    original, refused = getattr(owner, name), []

    def limited(self, batch):
        if batch.ndim == 4 and len(batch) > most_images:
            refused.append(len(batch))
            raise error
        return original(self, batch)

    monkeypatch.setattr(owner, name, limited)
    return refused


@pytest.mark.parametrize("library", FAILURES)
def test_the_chunk_shrinks_and_the_answer_stays_the_same(tiny, bar, monkeypatch, library):
    expected = tiny.explain(bar, **OPTIONS)
    refused = limit(monkeypatch, library, 5)
    for found, other in zip(tiny.explain(bar, **OPTIONS).attributions, expected.attributions, strict=True):
        assert_same_map(found.values, other.values)
    assert refused


def test_no_room_for_one_image_is_a_clear_error(tiny, bar, monkeypatch):
    limit(monkeypatch, "torch", 0)
    with pytest.raises(UnavailableError, match="GPU's memory"):
        tiny.explain(bar, **OPTIONS)
