"""What a repair trains on: each scan as a pair, with every shortcut and without."""

from collections.abc import Sequence
from typing import NamedTuple

from whyserve.core.types import Floats
from whyserve.workflows.shortcuts.shortcut import Rng, Shortcut

_AS_IT_IS = 0.25  # the share of pairs whose other member is the scan itself, even if the shortcuts can be taken


class Pair(NamedTuple):
    given: Floats
    other: Floats
    # Every class's scans have been through the same steps to `other`. If not, its label must not be trained on: that
    # only the other classes are ever seen without a shortcut would teach it again.
    is_fair: bool


def pair_of(picture: Floats, shortcuts: Sequence[Shortcut], borne: Sequence[bool], rng: Rng) -> Pair:
    """`borne` says which of the shortcuts the picture has."""
    if not shortcuts:
        return Pair(picture, picture, False)
    given = picture
    for shortcut, has in zip(shortcuts, borne, strict=True):
        given = given if has else shortcut.give(given, rng)
    if not all(each.can_be_taken for each in shortcuts) or rng.random() < _AS_IT_IS:
        return Pair(_varied(given, shortcuts, rng), picture, False)
    taken = given
    for shortcut in reversed(shortcuts):
        taken = shortcut.take(taken, rng)
    return Pair(_varied(given, shortcuts, rng), _varied(taken, shortcuts, rng), True)


def _varied(picture: Floats, shortcuts: Sequence[Shortcut], rng: Rng) -> Floats:
    for shortcut in shortcuts:
        picture = shortcut.vary(picture, rng)
    return picture
