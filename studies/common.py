"""Steps that the studies share."""

from pathlib import Path

from whyserve.api.model import load
from whyserve.cli.console import complain, progress_display
from whyserve.core.errors import ConfigurationError
from whyserve.core.settings import read_settings
from whyserve.datasets.dataset import Dataset
from whyserve.model.bundle.manifest import MANIFEST
from whyserve.model.bundle.reading import Bundle, open_bundle
from whyserve.workflows.audit.report import AuditReport
from whyserve.workflows.audit.run import audit
from whyserve.workflows.training.pipeline import train
from whyserve.workflows.training.recipe import Recipe


def trained(data: Dataset, recipe: Recipe, folder: Path, keep_patient_pixels: bool = False) -> Bundle:
    """Train, unless an earlier run of the study has left this bundle."""
    recipe = recipe.model_copy(update={"join_copies": False})  # A study repeats the split with `split` alone.
    if not (folder / MANIFEST).exists():
        with progress_display() as progress:
            train(
                data,
                recipe,
                folder,
                folder.name,
                keep_patient_pixels=keep_patient_pixels,
                device=read_settings().device,
                progress=progress,
                say=complain,
            )
    bundle = open_bundle(folder)
    if type(recipe)(**bundle.manifest.origin["recipe"]) != recipe:
        raise ConfigurationError(f"{folder} was trained with another recipe. Choose a new --out.")
    return bundle


def audited(bundle: Bundle, data: Dataset, out: Path, images: int = 1000) -> AuditReport:
    model = load(bundle.folder)
    with progress_display() as progress:
        return audit(model, model.description, data, out, images=images, progress=progress, say=complain)


def table(header: list[str], rows: list[list[str]]) -> str:
    """A Markdown table."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)) + "\n"
