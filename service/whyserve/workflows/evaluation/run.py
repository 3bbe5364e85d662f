"""An evaluation from start to end."""

import hashlib
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from whyserve._version import __version__
from whyserve.api.model import Model
from whyserve.core.errors import DataError
from whyserve.core.plan import Plan
from whyserve.core.results import NOTICE, ModelId, optional
from whyserve.core.settings import Settings
from whyserve.core.storage.atomic import replacing
from whyserve.core.storage.jobs import Arrays, ResumableJobs
from whyserve.core.types import MOST_SCORE_STEPS, Floats, Progress, Rows, as_floats, silent
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.metadata import columns_with_few_levels, named_column
from whyserve.explain.faithfulness import IROF_SEGMENTS
from whyserve.explain.fusion import FUSIONS
from whyserve.model.bundle.membership import trained_share
from whyserve.model.bundle.reading import Bundle
from whyserve.model.classifier import Classifier, batch_size, in_batches
from whyserve.model.metrics.accuracy import Accuracy
from whyserve.model.metrics.errors import Errors
from whyserve.model.tasks import Classification
from whyserve.model.volume_rule import normal_of
from whyserve.workflows.by_volume import VolumeScores, labelled_volumes, measure_volumes
from whyserve.workflows.evaluation.comparison import Answers, Comparison, compare
from whyserve.workflows.evaluation.diagnostic import Diagnostics, diagnose
from whyserve.workflows.evaluation.localisation import Localisation, summarise
from whyserve.workflows.evaluation.maps import ImageMaps
from whyserve.workflows.evaluation.page import render
from whyserve.workflows.evaluation.subgroups import Subgroups, by_subgroup
from whyserve.workflows.evaluation.table import Table, tabulate

_PLACE = "place of "


class Parameters(BaseModel):
    part: str
    images: int
    fuse: list[str]
    fusion: list[Annotated[str, Field(json_schema_extra={"enum": list(FUSIONS)})]]
    extra_sources: dict[str, list[str]]
    faithfulness: bool
    noise: int
    blur: bool
    seed: int
    by: list[str] = []
    steps: int = MOST_SCORE_STEPS
    irof_segments: int = IROF_SEGMENTS
    whyserve: str = __version__


class Evaluation(BaseModel):
    model: ModelId
    notice: str = NOTICE
    parameters: Parameters
    accuracy: Accuracy | None = optional("Of a classifier.")
    subgroups: Subgroups | None = optional("Where the data has a metadata column with few levels, or `by` names one.")
    comparison: Comparison | None = optional("With another model, on the same images.")
    errors: Errors | None = optional("Of a regression model.")
    scored: list[str] = Field(description="The names of the images in the table: correctly classified ones only.")
    table: Table
    training_share: float | None = Field(description="About this share of the images were trained on, if known.")
    diagnostics: Diagnostics | None = optional("Of a classifier.")
    volumes: VolumeScores | None = optional("Of a 2-D model with a normal class, where the data has slices in order.")
    localisation: Localisation | None = Field(description="Where the data has masks.")


def page_for(out: Path) -> Path:
    return out.with_name(out.name.removesuffix(".json") + ".html")


def evaluate(
    bundle: Bundle,
    settings: Settings,
    data: Dataset,
    plan: Plan,
    parameters: Parameters,
    out: Path,
    progress: Progress = silent,
    against: tuple[Bundle, Rows] | None = None,
) -> Evaluation:
    """Write the result to the file `out`, and as a page. Until then, finished images are kept there to resume from.

    `against` is another model, with the same images as it takes them.
    """
    model, classifier = Model(bundle, settings), Classifier(bundle, settings.device)
    columns = dict(named_column(data, name) for name in parameters.by) or columns_with_few_levels(data)
    other = _answers_of(*against, data, settings, progress) if against else None
    data = data.in_classes(model.name, model.labels)
    logits, distances = _classify(classifier, data, progress)
    scored, outlined = _choose(data, classifier.task.is_right(logits, data.labels), parameters)
    rows = list(dict.fromkeys([*scored, *outlined]))

    def score(at: int) -> Arrays:
        row, rng = rows[at], np.random.default_rng([parameters.seed, at])
        maps = ImageMaps(model, classifier, data.images[row], plan, parameters.noise, rng)
        faithful = maps.faithfulness(parameters.blur) if row in scored else {}
        placed = maps.localisation(data.masks[row]) if row in outlined and data.masks is not None else {}
        return {**faithful, **{_PLACE + name: values for name, values in placed.items()}}

    digest = hashlib.sha256(f"{model.version} {parameters.model_dump_json()} {scored} {outlined}".encode())
    digest.update(data.images[rows].tobytes() + (b"" if data.masks is None else data.masks[rows].tobytes()))
    jobs = ResumableJobs(out.with_name(f".{out.name}.unfinished-{digest.hexdigest()[:16]}"), 1, progress)
    results = dict(zip(rows, jobs.run("Scoring", score, list(range(len(rows)))), strict=True))

    def gathered(chosen: list[int], places: bool) -> dict[str, Floats]:
        names = [name for name in results[chosen[0]] if name.startswith(_PLACE) == places]
        return {name.removeprefix(_PLACE): np.stack([results[row][name] for row in chosen]) for name in names}

    scores = ["insertion", "deletion", "irof", *(["blur insertion", "blur deletion"] * parameters.blur)]
    groups, manifest, task = data.patients, bundle.manifest, classifier.task
    measured = task.measure(logits, data.labels, data.groups)
    unfamiliar = None if manifest.novelty_threshold is None else distances > manifest.novelty_threshold
    volumes, normal = labelled_volumes(classifier, data, progress), normal_of(manifest)
    evaluation = Evaluation(
        model=bundle.id,
        parameters=parameters,
        accuracy=measured if isinstance(measured, Accuracy) else None,
        subgroups=by_subgroup(task, logits, unfamiliar, data, columns) if columns else None,
        comparison=compare(Answers(task, logits, data), *other) if other else None,
        errors=measured if isinstance(measured, Errors) else None,
        scored=data.names[scored].tolist(),
        table=tabulate(gathered(scored, False), scores, plan.sources, groups[scored]) if scored else {},
        training_share=trained_share(bundle.manifest.training_images, data.images, data.groups),
        diagnostics=diagnose(task, logits, unfamiliar, data) if isinstance(task, Classification) else None,
        volumes=measure_volumes(volumes, normal, manifest.volume_rule) if volumes and normal else None,
        localisation=summarise(gathered(outlined, True), data.select(np.array(outlined))) if outlined else None,
    )
    page = render(evaluation, classifier.task.scores(logits), data)
    for path, text in ((out, evaluation.model_dump_json(indent=2)), (page_for(out), page)):
        with replacing(path) as partial:
            partial.write_text(text, encoding="utf-8")
    jobs.discard()
    return evaluation


def _answers_of(
    bundle: Bundle, images: Rows, data: Dataset, settings: Settings, progress: Progress
) -> tuple[Answers, ModelId, float | None]:
    """Another model's answers, its name, and the share of these images that it was trained on."""
    manifest, classifier = bundle.manifest, Classifier(bundle, settings.device)
    answers = Answers(
        classifier.task,
        in_batches(classifier.logits, images, progress),
        data.in_classes(manifest.name, manifest.labels),
    )
    return answers, bundle.id, trained_share(manifest.training_images, images, data.groups)


def _classify(classifier: Classifier, data: Dataset, progress: Progress) -> tuple[Floats, Floats]:
    """The logits, and the distances from the training images."""
    logits, distances, step = [], [], batch_size(data.images.shape[1:])
    for start in range(0, len(data), step):
        latents, found = classifier.encode(as_floats(data.images[start : start + step]))
        logits.append(classifier.head(latents))
        distances.append(found)
        progress("Classifying", min(start + step, len(data)), len(data))
    return np.concatenate(logits), np.concatenate(distances)


def _choose(data: Dataset, right: np.ndarray, parameters: Parameters) -> tuple[list[int], list[int]]:
    """The rows whose maps are scored for faithfulness, and those whose maps are set against masks."""
    count = parameters.images if parameters.faithfulness else 0
    if count and not right.any():
        raise DataError("The model classifies none of the images correctly, so there are none to score.")
    if data.masks is None:
        return np.flatnonzero(right)[data.select(right).balanced_rows(count, parameters.seed)].tolist(), []
    # One order for both, so that most images serve twice. Leaving out the mistakes would flatter the maps.
    order = data.balanced_rows(len(data), parameters.seed)
    is_outlined = np.array([mask.any() for mask in data.masks])
    return order[right[order]][:count].tolist(), order[is_outlined[order]][: parameters.images].tolist()
