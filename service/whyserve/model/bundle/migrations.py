"""A bundle of an older format, as today's format reads it. Nothing that is stored is changed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from whyserve.model.bundle.card import REFERENCE_NOTES
from whyserve.model.bundle.manifest import CARD, CONCEPTS, ENCODER, FORMAT_VERSION, HEAD, REFERENCES, WEIGHTS
from whyserve.model.bundle.references import coarse_means

Upgrade = Callable[[bytes], bytes]  # a stored file's contents to today's

_CARD_SENTENCES = {
    "The bundle holds no image's pixels.": "They hold no image's pixels.",  # Patches of concepts may join it.
    "The references are stored as images. Where they are scans, share the bundle as you would those.": (
        REFERENCE_NOTES["means"]
    ),
}


class Migrated(NamedTuple):
    manifest: dict[str, Any]
    upgrades: dict[str, Upgrade]  # by the name of the file


def migrate(stored: dict[str, Any], read: Callable[[str], bytes]) -> Migrated:
    """`read` gives a stored file."""
    if stored["format_version"] == FORMAT_VERSION:
        return Migrated({**stored, "input": _with_steps(stored.get("input"))}, {})
    manifest = {key: value for key, value in stored.items() if key != "has_extra_sources"}
    manifest["input"] = _with_steps(stored.get("input"))
    upgrades: dict[str, Upgrade] = {CARD: _upgraded_card}
    manifest["multiply_adds"] = _multiply_adds(read(ENCODER))
    if stored["format_version"] == 1:  # Its graphs were never checked in PyTorch, so they are not lifted.
        manifest |= {"task": "single_label", "lifted": None}
    if stored.get("references") == "images":
        manifest["references"], upgrades[REFERENCES] = "means", _without_scans
    if _pads_one_score(manifest, read):
        manifest["single_score"] = True
        upgrades |= {HEAD: _opposed_graph, WEIGHTS: _opposed_rows, CONCEPTS: _opposed_rows}
    return Migrated({**manifest, "format_version": FORMAT_VERSION}, upgrades)


def _with_steps(spec: Any) -> Any:
    """An input that lists no steps, as in formats 1 and 2, is the 8-bit picture, resized to a square."""
    if not isinstance(spec, dict) or "steps" in spec:
        return spec
    size = [spec.get("size")] * 2
    steps = [
        {"_target_": "Display", "background": spec.get("background", 0)},
        {"_target_": "ResizePicture", "size": size, "filter": spec.get("resize", "lanczos"), "crop": spec.get("crop")},
    ]
    return {"steps": steps, "size": size, "channels": spec.get("channels")}


def _multiply_adds(encoder: bytes) -> int | None:
    from whyserve.model.bundle.operations import multiply_adds  # A bundle of today's format opens without ONNX.

    return multiply_adds(encoder)


def _upgraded_card(card: bytes) -> bytes:
    for old, new in _CARD_SENTENCES.items():
        card = card.replace(old.encode(), new.encode())
    return card


def _without_scans(file: bytes) -> bytes:
    """Formats 1 and 2 stored patients' scans as references, or flat greys where an import had no data."""
    arrays = safetensors.numpy.load(file)
    if not np.ptp(arrays["images"], axis=(1, 2, 3)).any():
        return file
    arrays.pop("scores", None)
    return safetensors.numpy.save({**arrays, "images": coarse_means(arrays["images"])})


def _pads_one_score(manifest: dict[str, Any], read: Callable[[str], bytes]) -> bool:
    """Formats 1 and 2 gave a network's one score z as the logits [0, z], which left the first class no maps."""
    origin, labels = manifest.get("origin"), manifest.get("labels")
    if not (isinstance(origin, dict) and "imported" in origin and isinstance(labels, list) and len(labels) == 2):
        return False
    from whyserve.model.bundle.heads import has_constant_first_logit  # Few bundles need ONNX to be imported.

    return manifest.get("task") == "single_label" and has_constant_first_logit(read(HEAD))


def _opposed_graph(head: bytes) -> bytes:
    from whyserve.model.bundle.heads import with_opposed_logits

    return with_opposed_logits(head)


def _opposed_rows(file: bytes) -> bytes:
    """The linear layers that give logits: a ResNet's head, and the concepts' stand-in for one."""
    arrays = safetensors.numpy.load(file)
    for name in arrays.keys() & {"head.0.weight", "head.0.bias", "weights", "intercepts"}:
        arrays[name] = arrays[name] - arrays[name][::-1]
    return safetensors.numpy.save(arrays)
