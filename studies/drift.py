"""How soon drift is seen, and whether unseen patients raise it: python -m studies.drift DATA"""

import io
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
import typer
from PIL import Image
from scipy.ndimage import gaussian_filter

from studies.oct import joined
from whyserve.cli import app
from whyserve.core.types import Floats, Indices, Mask, Pixels, compact, slices
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.model_split import as_split_for
from whyserve.datasets.reading import DatasetLocation, read_dataset
from whyserve.datasets.stack import ImageStack
from whyserve.images.image import Image as Scan
from whyserve.images.preprocessing import Preprocessing
from whyserve.images.readers.base import image_of
from whyserve.images.sample import Sample
from whyserve.images.volumes.volume import Frame
from whyserve.model.bundle.manifest import DRIFT_WINDOW
from whyserve.model.bundle.reading import Bundle, HeldBundle, open_bundle
from whyserve.model.drift.probe import Probe
from whyserve.model.drift.ranking import Ranker
from whyserve.model.drift.window import FEWEST_SCANS, Window
from whyserve.workflows.baseline import with_baseline
from whyserve.workflows.training.pipeline import train
from whyserve.workflows.training.recipe_files import read_recipe

QUIET_SCANS = 2000
_FOREIGN_MODEL = "timm/resnet18.a1_in1k"


def _levels(values: Floats) -> Pixels:
    return np.rint(values.clip(0, 255)).astype(np.uint8)


def _jpeg(image: Pixels) -> Pixels:
    Image.fromarray(image).save(stream := io.BytesIO(), "JPEG", quality=50)
    return np.asarray(Image.open(stream))


CHANGES: dict[str, Callable[[Pixels], Pixels]] = {  # of [N, H, W]
    "blur of 0.6 px": lambda images: _levels(gaussian_filter(images.astype(float), (0, 0.6, 0.6))),
    "gamma 1.25": lambda images: _levels(255 * (images / 255) ** 1.25),
    "gamma 0.8": lambda images: _levels(255 * (images / 255) ** 0.8),
    "noise of 4 levels": lambda images: _levels(images + np.random.default_rng(0).normal(0, 4, images.shape)),
    "JPEG at 50": lambda images: np.array(list(map(_jpeg, images))),
}


class Outcome(NamedTuple):
    stream: str
    distinct: int  # scans
    first_alarm: int | None  # the scans that it took
    largest: float  # change of a scanner's signal
    cases_changed: bool


def _samples(steps: Preprocessing, images: Pixels) -> list[Sample]:
    scans: Iterator[Scan] = (image_of(each[None]) for each in images)
    return [steps(Frame([each]), steps.read_options) for each in scans]


def by_patient(groups: np.ndarray, count: int, rng: np.random.Generator) -> Indices:
    """Rows as a clinic sends them: each patient's together. Once all have come, they come again in another order."""
    rows: list[int] = []
    while len(rows) < count:
        rows += [row for each in rng.permutation(np.unique(groups)) for row in np.flatnonzero(groups == each).tolist()]
    return np.array(rows[:count])


def outcomes(bundle: Bundle, unseen: Dataset, others: dict[str, Pixels]) -> Iterator[Outcome]:
    """Each change starts after 200 unchanged scans, so the window has to turn over as it would in service."""
    assert bundle.manifest.baseline
    probe, ranker = Probe(bundle, "cpu", bundle.manifest.baseline.concept_tensor), Ranker(bundle)
    images, groups, rng = np.asarray(unseen.images)[:, 0], unseen.patients, np.random.default_rng(0)

    def bins_of(scans: Pixels) -> Indices:
        parts = (probe(_samples(bundle.manifest.input, scans[part])) for part in slices(len(scans), 16))
        return np.array([ranker.bins(measured) for part in parts for _, measured in part])

    def watch(name: str, distinct: int, before: Indices, stream: Indices) -> Outcome:
        window, reports = Window(bundle), []
        for at, bins in enumerate([*before.tolist(), *stream.tolist()], 1 - len(before)):
            window.add(bins)
            if at > 0 and at % 10 == 0 and at + len(before) >= FEWEST_SCANS:
                reports.append((at, window.report()))
        largest = max(each.change for _, report in reports for each in report.signals if each.kind == "scanner")
        first = next((at for at, report in reports if report.drifted), None)
        return Outcome(name, distinct, first, largest, bool(reports[-1][1].cases_changed))

    clean = bins_of(images)
    yield watch("unseen patients", min(len(clean), QUIET_SCANS), clean[:0], clean[by_patient(groups, QUIET_SCANS, rng)])
    for label, name in enumerate(unseen.classes):
        own = unseen.labels == label
        yield watch(f"only {name}", int(own.sum()), clean[:0], clean[own][by_patient(groups[own], QUIET_SCANS, rng)])
    before, rows = clean[by_patient(groups, DRIFT_WINDOW, rng)], by_patient(groups, DRIFT_WINDOW, rng)
    for name, scans in ({name: change(images[rows]) for name, change in CHANGES.items()} | others).items():
        yield watch(name, DRIFT_WINDOW, before, bins_of(scans[:DRIFT_WINDOW]))


def _read(path: Path) -> Dataset:
    return read_dataset(DatasetLocation(path), ImageStack(Preprocessing.for_pictures(128, 1)))


def _of_some_patients(data: Dataset, share: float, seed: int) -> Mask:
    patients = np.random.default_rng(seed).permutation(np.unique(data.patients))
    return np.isin(data.patients, patients[: int(share * len(patients))])


def _trained_on_a_fifth(data: Dataset, folder: Path) -> tuple[Bundle, Dataset]:
    """A model with the baseline that training gives it, and the other patients: enough for 2,000 distinct scans."""
    is_seen, recipe = _of_some_patients(data, 0.2, 0), read_recipe("cnn", ["test_fraction=0"])
    scans = np.asarray((seen := data.select(is_seen)).images)
    inputs = np.array([compact(each.values) for each in _samples(recipe.preprocessing(scans), scans[:, 0])])
    return train(replace(seen, images=inputs, masks=None), recipe, folder / "cnn", "cnn"), data.select(~is_seen)


def _with_site_baseline(data: Dataset, folder: Path, seed: int) -> tuple[Bundle, Dataset]:
    """ImageNet's ResNet-18, with a quarter of the patients as its site's baseline; and the other patients."""
    app(["import", _FOREIGN_MODEL, "--size=128", f"--out={folder / 'foreign'}"], standalone_mode=False)
    bundle, is_site = open_bundle(folder / "foreign"), _of_some_patients(data, 0.25, seed)
    samples = _samples(bundle.manifest.input, np.asarray(data.images)[is_site, 0])
    manifest, files = with_baseline(bundle, zip(samples, data.patients[is_site], strict=True), "site", "cpu")
    return HeldBundle(Path(), manifest, "", files), data.select(~is_site)


def main(
    data: Annotated[Path, typer.Argument(help="The public data: its oct, brain and lgg folders are used.")],
    part: Annotated[Literal["test", "validation"], typer.Option(help="The shipped models' unseen patients.")] = "test",
    seed: Annotated[int, typer.Option(help="Draws the patients of the site's baseline.")] = 0,
) -> None:
    """Print the table on drift in docs/evidence.md."""
    with tempfile.TemporaryDirectory() as temporary:
        np.savez((folder := Path(temporary)) / "oct.npz", **joined(data / "oct"))
        sets = {"retina": _read(folder / "oct.npz"), "brain": _read(data / "brain/brain.npz")}
        lgg, cases = _read(data / "lgg/slices.npz"), []
        for name, scans in sets.items():
            split = as_split_for(scans, (bundle := open_bundle(name)).manifest)
            cases.append((f"`{name}`", bundle, split.select(np.asarray(split.parts) == part), lgg))
        if part == "test":
            cases.append(("`cnn`, on a fifth of the brain scans", *_trained_on_a_fifth(sets["brain"], folder), lgg))
            cases.append(("ResNet-18, on LGG", *_with_site_baseline(lgg, folder, seed), sets["brain"]))
        print("| Model | Scans | Distinct | Alarm after | Largest change | Cases changed |\n" + "| --- " * 6 + "|")
        for title, bundle, unseen, other in cases:
            foreign = np.asarray(other.images)[by_patient(other.patients, DRIFT_WINDOW, np.random.default_rng(0)), 0]
            for each in outcomes(bundle, unseen, {"another data set": foreign}):
                cells = (
                    each.stream,
                    each.distinct,
                    each.first_alarm or "none",
                    f"{each.largest:.2f}",
                    each.cases_changed,
                )
                print(f"| {title} | {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
