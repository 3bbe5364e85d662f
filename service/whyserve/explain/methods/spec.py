"""What an attribution method says of itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from whyserve.core.plan import Plan
from whyserve.explain.explicand import Maps
from whyserve.model.bundle.manifest import Capability


class Workload(NamedTuple):
    """What a method's cost may depend on."""

    plan: Plan
    size: tuple[int, ...]  # the image's sides; or, on latent_to_prediction, the number of latents alone
    outputs: int  # the maps to make: one for the class, and one for each latent; or one for each class
    setting: int | None
    spacing: list[float] | None = None  # of a volume's voxels, once it is known

    @property
    def is_image(self) -> bool:
        return len(self.size) > 1


class Setting(NamedTuple):
    """The N of `method:N`."""

    noun: str
    values: range


@dataclass(frozen=True)
class MethodSpec:
    name: str
    attribute: Callable[..., Maps]  # takes an Explicand and a Plan, and then the setting if one is given
    passes: Callable[[Workload], int]  # images through the model, forwards or backwards
    needs: tuple[Capability, ...] = ()
    remedy: str = "list fewer 'methods', 'fuse' sources or 'latents'"  # for a request that costs too much
    setting: Setting | None = None
    pixels_only: bool = False  # It has no meaning on latent_to_prediction, and is left out there.
    source_only: bool = False  # It may be fused, but not asked for by itself.
    one_gradient: bool = False  # It needs only the gradient at the image itself, which all such methods share.
    title: str = ""  # what figures and the viewer call its map, for a reader who has not met the method
