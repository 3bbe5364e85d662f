"""What each of a model's sequences adds to an output: its Shapley value.

An absent sequence is flat, at its own mean. One grey for all would change its brightness too, and that can outweigh
what it shows.
"""

import math
from collections.abc import Callable, Sequence
from itertools import permutations

import numpy as np

from whyserve.core.types import Floats

_MOST_EXACT = 5  # sequences, whose every subset is tried
_ORDERS = 4  # With more, so many random orders are tried, and each of them backwards.


def is_exact(count: int) -> bool:
    return count <= _MOST_EXACT


def sequence_passes(count: int) -> int:
    return 0 if count < 2 else 2**count if is_exact(count) else 2 + 2 * _ORDERS * (count - 1)


def shapley_values(
    output: Callable[[Floats], Floats], image: Floats, chunk: int, rng: np.random.Generator
) -> tuple[float, Floats]:
    """The output with no sequence, and [C] values that add up from there to the output of the [C, *space] image.

    A sequence's value is its mean gain over the orders in which the sequences could be brought in one by one.
    """
    count, flat = len(image), image.mean(tuple(range(1, image.ndim)), keepdims=True)
    if is_exact(count):
        orders: list[Sequence[int]] = list(permutations(range(count)))
    else:
        drawn = [rng.permutation(count).tolist() for _ in range(_ORDERS)]
        orders = [*drawn, *(order[::-1] for order in drawn)]
    subsets = list(dict.fromkeys(frozenset(order[:size]) for order in orders for size in range(count + 1)))
    is_shown = np.array([[at in subset for at in range(count)] for subset in subsets])
    batches = np.array_split(is_shown.reshape(-1, count, *[1] * (image.ndim - 1)), math.ceil(len(subsets) / chunk))
    found = np.concatenate([output(np.where(each, image, flat)) for each in batches])
    outputs, values = dict(zip(subsets, found.tolist(), strict=True)), np.zeros(count)
    for order in orders:
        values[list(order)] += np.diff([outputs[frozenset(order[:size])] for size in range(count + 1)])
    return outputs[frozenset()], values / len(orders)
