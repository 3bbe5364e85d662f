"""concepts.safetensors: the dictionary, any linear readout, and any example patches."""

from typing import NamedTuple

import safetensors.torch
import torch

from whyserve.core.types import Pixels
from whyserve.explain.concepts.dictionary import Dictionary, LinearReadout
from whyserve.model.bundle.manifest import CONCEPTS, MANIFEST
from whyserve.model.bundle.reading import Bundle, damaged

_LINEAR = ("weights", "intercepts")


class Stored(NamedTuple):
    dictionary: Dictionary
    linear: LinearReadout | None
    examples: list[Pixels] | None  # per concept, [patches, C, h, w]


def serialise(stored: Stored) -> bytes:
    tensors = {**stored.dictionary._asdict(), **(vars(stored.linear) if stored.linear else {})}
    tensors |= {f"examples.{at}": torch.from_numpy(patches) for at, patches in enumerate(stored.examples or ())}
    return safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})


def load_concepts(bundle: Bundle, device: torch.device) -> Stored:
    if (described := bundle.manifest.concepts) is None:
        raise TypeError("This bundle has no concepts.")
    tensors, count = safetensors.torch.load(bundle.read(CONCEPTS)), len(described.items)
    is_linear, patches = described.readout == "linear", [f"examples.{at}" for at in range(count)]
    expected = {*Dictionary._fields, *_LINEAR * is_linear, *patches * described.has_examples}
    if tensors.keys() != expected or len(tensors["bias"]) != count:
        raise damaged(bundle.folder, MANIFEST, f"describes other concepts than {CONCEPTS} holds")
    return Stored(
        Dictionary(*(tensors[name].to(device) for name in Dictionary._fields)),
        LinearReadout(*(tensors[name].to(device) for name in _LINEAR)) if is_linear else None,
        [tensors[name].numpy() for name in patches] if described.has_examples else None,
    )
