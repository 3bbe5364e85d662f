"""The result's arrays, for NumPy."""

import io
from typing import Any

import numpy as np

from whyserve.render.formats.spec import Explained, FormatSpec, name_parts


def write(explained: Explained) -> bytes:
    """The arrays by name, and as `result` the JSON without them. Nothing is pickled."""
    result = explained.result
    arrays: dict[str, Any] = {} if result.input is None else {"input": result.input}
    arrays |= {"/".join(name_parts(found)): found.values for found in result.attributions}
    for traversal in result.traversals or ():
        arrays[f"traversals/{traversal.latent}"] = traversal.images
        arrays[f"traversal_probabilities/{traversal.latent}"] = traversal.probabilities
    for item in result.concepts.items if result.concepts else ():
        arrays[f"concepts/{item.index}"] = item.values
        if item.examples is not None:
            arrays[f"concept_examples/{item.index}"] = item.examples
    rest: Any = {
        "concepts": {"items": {"__all__": {"values", "examples"}}},
        "input": True,
        "attributions": {"__all__": {"values"}},
        "traversals": {"__all__": {"images", "probabilities"}},
    }
    stream = io.BytesIO()
    np.savez(stream, result=np.array(result.model_dump_json(exclude=rest)), **arrays)
    return stream.getvalue()


SPEC = FormatSpec("application/x-npz", "arrays.npz", "the arrays", write)
