"""The models and images that the benchmarks share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

import whyserve
from loadtest.benchmarks import networks
from studies.common import trained
from whyserve.core.types import Values
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.reading import DatasetLocation, read_dataset
from whyserve.datasets.stack import ImageStack
from whyserve.images.preprocessing import Preprocessing
from whyserve.model.nets.built_in import Normalise
from whyserve.workflows.training.recipe_files import read_recipe

_BRIEFLY = ("max_steps=20", "head_steps=20", "samples=200", "validation_fraction=0", "test_fraction=0", "concepts=0")
CONCEPT_IMAGES = 40


@dataclass(frozen=True)
class Setup:
    data: Path
    out: Path
    device: str
    rounds: int

    @cached_property
    def originals(self) -> list[Path]:
        if not (found := sorted((self.data / "oct/originals").glob("*/*.jp*g"))):
            raise SystemExit(f"There are no JPEG scans in {self.data / 'oct/originals'}. See docs/evidence.md.")
        return found

    def paper_cnn(self, size: int = 128) -> Path:
        """The paper's RGB CNN. Its speed does not depend on what it has learnt, so it is barely trained."""
        return self._bundle(f"paper-cnn-{size}", "paper-diagvib", 120, f"size={size}", "batch_size=8")

    def resnet_50(self) -> Path:
        return self._bundle("resnet-50", "paper-oct", 24, "batch_size=2")

    def imported(self, title: str, with_concepts: bool = False) -> tuple[torch.nn.Module, Path]:
        """A user's module behind its normalisation, and the bundle that `from_torch` makes of it."""
        module, folder = networks.NETWORKS[title]().eval(), self.out / title.replace("/", "-").lower()
        folder = folder.with_name(f"imported-{folder.name}{'-concepts' * with_concepts}")
        if not folder.exists():
            shape: dict[str, Any] = {"size": networks.SIZE, "channels": 3, "mean": networks.MEAN, "std": networks.STD}
            whyserve.from_torch(
                module,
                **shape,
                labels=list(map(str, range(networks.CLASSES))),
                unchecked=True,
                out=folder,
                data=self.saved(self.scans(networks.SIZE, 1, CONCEPT_IMAGES).images[:, 0]) if with_concepts else None,
                choose_maps=False,
            )
        (normalise := Normalise(3)).set(networks.MEAN, networks.STD)
        return torch.nn.Sequential(normalise, module).eval().requires_grad_(False).to(self.device), folder.resolve()

    def scans(self, size: int | Sequence[int], channels: int, count: int) -> Dataset:
        stack = ImageStack(Preprocessing.for_pictures(size, channels))
        data = read_dataset(DatasetLocation(self.data / "oct/oct.npz"), stack)
        return replace(data.select(data.balanced_rows(count, 0)), groups=None)

    def saved(self, images: Values) -> Path:
        """A data set to fit concepts to. Its classes are none of a model's, and play no part."""
        np.savez(path := self.out / "concepts.npz", images=images, labels=np.resize(["one", "other"], len(images)))
        return path

    def tensor(self, values: object) -> torch.Tensor:
        return torch.as_tensor(np.asarray(values), device=self.device)

    def _bundle(self, name: str, recipe: str, images: int, *changes: str) -> Path:
        if not (folder := self.out / name).exists():
            chosen = read_recipe(recipe, [*_BRIEFLY, *changes])
            # As in the paper, the references are scans. They are public ones.
            trained(
                self.scans(chosen.preprocessing().size, chosen.channels or 1, images),
                chosen,
                folder,
                keep_patient_pixels=True,
            )
        return folder.resolve()
