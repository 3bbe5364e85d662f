"""An evaluation from start to end."""

import hashlib
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from whyserve._version import __version__
from whyserve.bundle.reading import Bundle
from whyserve.data.dataset import Dataset
from whyserve.errors import DataError
from whyserve.evaluation.table import NOISY, Table, tabulate
from whyserve.fusion.fuse import FUSIONS, fuse
from whyserve.fusion.sources import gather
from whyserve.fusion.spec import Context
from whyserve.inference.classifier import Classifier, in_batches
from whyserve.metrics import faithfulness
from whyserve.metrics.accuracy import Accuracy
from whyserve.model import Model
from whyserve.schema.arrays import Floats, Pixels, unit_range
from whyserve.schema.progress import Progress, silent
from whyserve.schema.results import NOTICE, ModelId
from whyserve.settings import Settings
from whyserve.storage.jobs import Arrays, Jobs

_BATCH = 16


class Parameters(BaseModel):
    part: str
    images: int
    fuse: list[str]
    fusion: list[Annotated[str, Field(json_schema_extra={"enum": list(FUSIONS)})]]
    noise: int
    blur: bool
    seed: int
    steps: int = faithfulness.STEPS
    irof_segments: int = faithfulness.IROF_SEGMENTS
    whyserve: str = __version__


class Evaluation(BaseModel):
    model: ModelId
    notice: str = NOTICE
    parameters: Parameters
    accuracy: Accuracy
    scored: list[str] = Field(description="The names of the images in the table: correctly classified ones only.")
    table: Table


def evaluate(
    bundle: Bundle, settings: Settings, data: Dataset, parameters: Parameters, out: Path, progress: Progress = silent
) -> Evaluation:
    """Write the result to the file `out`. Until then, finished images are kept beside it to resume from."""
    model, classifier = Model(bundle, settings), Classifier(bundle, settings.device)
    data = data.in_classes(model.name, model.labels)
    logits = in_batches(classifier.logits, data.images, progress)
    right = data.select(classifier.task.is_right(logits, data.labels))
    chosen = right.select(right.balanced_rows(parameters.images, parameters.seed))
    if parameters.images and not len(chosen):
        raise DataError(f"{model.name} classifies none of the images correctly, so there are none to score.")

    def score(row: int) -> Arrays:
        return _score(model, classifier, chosen.images[row], parameters, row)

    digest = hashlib.sha256((model.version + parameters.model_dump_json()).encode() + chosen.images.tobytes())
    jobs = Jobs(out.with_name(f".{out.name}.unfinished-{digest.hexdigest()[:16]}"), 1, progress)
    table: Table = {}
    if results := list(jobs.run("Scoring", score, list(range(len(chosen))))):
        columns = ["insertion", "deletion", "irof", *(["blur insertion", "blur deletion"] * parameters.blur)]
        scores: dict[str, Floats] = {name: np.stack([each[name] for each in results]) for name in results[0]}
        table = tabulate(
            scores, columns, parameters.fuse, np.arange(len(chosen)) if chosen.groups is None else chosen.groups
        )
    accuracy = classifier.task.measure(logits, data.labels, data.groups)
    evaluation = Evaluation(
        model=bundle.id, parameters=parameters, accuracy=accuracy, scored=chosen.names.tolist(), table=table
    )
    out.write_text(evaluation.model_dump_json(indent=2), encoding="utf-8")
    jobs.discard()
    return evaluation


def _score(model: Model, classifier: Classifier, pixels: Pixels, parameters: Parameters, row: int) -> Arrays:
    """Every map's scores on one image."""
    rng = np.random.default_rng([parameters.seed, row])
    seed = int(rng.integers(2**32))
    image, whole = unit_range(pixels), unit_range(classifier.bundle.manifest.input.uncropped(pixels))
    result = model.explain(whole, methods="none", fuse=parameters.fuse, fusion="mean", include="sources", seed=seed)

    def probability(images: Floats) -> Floats:
        return classifier.task.probabilities(classifier.logits(images))[:, result.prediction.index]

    scorer = faithfulness.Scorer(probability, image, _BATCH)
    on_blur = faithfulness.Scorer(probability, image, _BATCH, faithfulness.blurred(image))
    singles = {found.method: found.values for found in result.attributions if found.weights is None}
    maps = {"random": rng.random(image.shape[1:]), **singles}
    ensembles = {"": singles}
    if parameters.noise:
        noise = rng.standard_normal((parameters.noise, *image.shape[1:]))
        ensembles[NOISY] = singles | {f"noise {number}": values for number, values in enumerate(noise)}
    for suffix, ensemble in ensembles.items():
        sources, context = gather(ensemble), Context(scorer.merit, seed=seed)
        # In float32, as /explain returns and scores them.
        maps |= {name + suffix: fuse(name, sources, context).values.astype(np.float32) for name in parameters.fusion}
    return {
        name: np.array(
            [
                *scorer.scores(values).model_dump().values(),
                *(on_blur.insertion_and_deletion(values) if parameters.blur else ()),
            ]
        )
        for name, values in maps.items()
    }
