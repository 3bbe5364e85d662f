"""An explanation's options, once they are resolved for a model."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict

from whyserve.core.options import Window
from whyserve.core.results import ResultWarning
from whyserve.core.types import Extra, PathName, PixelPath, Solver

# A map's output: a latent's index, or None for the target class.
Output = int | None


class Plan(BaseModel):
    """`ExplainOptions` with every default filled in."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    model: str
    frame: int
    window: Window | None
    include: list[Extra]
    paths: list[PathName]
    methods: list[str]
    fusion: list[str]
    fuse: list[str]
    extra_sources: dict[str, list[str]]  # what a fusion draws on beside `fuse`
    fuse_paths: list[PixelPath]
    rbm_solver: Solver
    main: str  # the method or fusion to show, if the result has its map
    score_steps: int
    scores_main_only: bool = False
    target: str | None  # a label; None until the prediction is known
    concepts: int
    concepts_on_pixels: bool = True  # If not, a concept lies on the cells of its feature map.
    sequences: int = 0  # how many of the model's sequences are weighed against each other
    head_shape: tuple[int, int] = (0, 0)  # the model's latents and classes
    head_cost: float = 0  # of a pass through the head alone, as a share of one through the whole model
    latents: list[int]
    report_latents: int
    output: Literal["logit", "probability"]
    samples: int
    seed: int
    baseline: float
    occlusion_window: int
    occlusion_stride: int
    occlusion_baseline: float
    traversal_steps: int
    traversal_sigmas: float | None
    warnings: list[ResultWarning] = []  # of what was asked for and will not be done

    def outputs(self, paths: Sequence[str]) -> list[Output]:
        target: list[Output] = [None] if "image_to_prediction" in paths else []
        return [*target, *(self.latents if "image_to_latent" in paths else [])]

    def sources_of(self, *fusions: str) -> list[str]:
        extras = (name for fusion in fusions for name in self.extra_sources.get(fusion, ()))
        return list(dict.fromkeys([*self.fuse, *extras]))

    @property
    def sources(self) -> list[str]:
        return self.sources_of(*self.fusion)

    @property
    def shown(self) -> list[str]:
        """The methods whose maps the result holds."""
        return list(dict.fromkeys([*self.methods, *(self.sources if "sources" in self.include else [])]))

    def pixel_work(self) -> dict[str, list[Output]]:
        """Each method's outputs. A method that is also a source runs once, for the outputs of both roles."""
        asked, fused = self.outputs(self.paths), self.outputs(self.fuse_paths)
        return {name: fused for name in self.sources if fused} | {name: asked for name in self.methods if asked}
