"""The shortcut study of Klein et al. (Section 3 and Appendix G): `python -m studies.shortcuts`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from scipy.stats import f_oneway

from studies.common import audited, table, trained
from studies.diagvib import generate
from whyserve.api.model import load
from whyserve.core.types import silent
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.metadata import levels
from whyserve.datasets.split import split
from whyserve.model.bundle.reading import Bundle
from whyserve.model.loading import load_built_in
from whyserve.workflows.audit import statistics
from whyserve.workflows.audit.report import AuditReport
from whyserve.workflows.training.fit import fit_head
from whyserve.workflows.training.recipe import BuiltInRecipe
from whyserve.workflows.training.recipe_files import read_recipe
from whyserve.workflows.training.summary import posterior

LEVELS = {"ZGO": 1.0, "FGO 5%": 0.95, "FGO 20%": 0.8}  # the share of images with their digit's own hue
HEAD_SEEDS = range(5)


def head_accuracies(bundle: Bundle, recipe: BuiltInRecipe, train: Dataset, tests: list[Dataset]) -> np.ndarray:
    """[tests, seeds]: the accuracy of fresh heads on the one frozen encoder."""
    network = load_built_in(bundle, torch.device("cpu"))
    latents = [posterior(network, test.images[:])[0] for test in tests]
    accuracies = []
    for seed in HEAD_SEEDS:
        fit_head(network, train, recipe.model_copy(update={"seed": seed}), silent)
        answers = (network.head(z).argmax(1).numpy() for z in latents)
        accuracies.append([np.mean(answer == test.labels) for answer, test in zip(answers, tests, strict=True)])
    return np.array(accuracies).T


def finding_row(level: str, bundle: Bundle, report: AuditReport, free: Dataset) -> list[str]:
    """The first finding's first latent, checked on images whose hue is independent of the digit."""
    if not report.suspects:
        return [level, "none", "", "", ""]
    first, latent, model = report.findings[0], report.suspects[0], load(bundle.folder)
    values = np.array([model.predict(image).prediction.latent[latent] for image in free.images])
    factors = (levels(free.metadata["hue"]).codes, free.labels)
    tracked = (statistics.tracking(values, factor, np.zeros_like(factor)) for factor in factors)
    return [level, f"{first.kind}, {first.effect:.2f}", f"z{latent}", *(f"{share:.2f}" for share in tracked)]


def main(
    mnist: Annotated[Path, typer.Argument(help="An .npz with train_images, train_labels, test_images, test_labels.")],
    out: Annotated[Path, typer.Option(help="For the bundles, the audits and results.md.")],
    recipe: str = "diagvib",
    images: Annotated[int, typer.Option(min=60, help="Per level. The test set has a third as many.")] = 9000,
) -> None:
    """Train on each level, audit each model without the test set, then test under the shift."""
    chosen = read_recipe(recipe)
    side = max(chosen.preprocessing().size)
    with np.load(mnist) as archive:
        seen, unseen = ((archive[f"{part}_images"], archive[f"{part}_labels"]) for part in ("train", "test"))
    assert isinstance(chosen, BuiltInRecipe)
    shifted = generate(*unseen, images // 3, 0, side, seed=1)
    free = generate(*unseen, images // 3, 1 / 3, side, seed=2)
    rows, findings, scores = [], [], []
    for level, agreement in LEVELS.items():
        name = level.lower().replace(" ", "-").removesuffix("%")
        data = generate(*seen, images, agreement, side, seed=0)
        parts = split(data, chosen.test_fraction, chosen.validation_fraction, chosen.split_seed)
        bundle = trained(data, chosen, out / name)
        # The factors are withheld too: the audit must find hue from the pixels.
        report = audited(bundle, replace(parts.validation, metadata={}), out / f"{name}-audit")
        findings.append(finding_row(level, bundle, report, free))
        accuracies = head_accuracies(bundle, chosen, parts.train, [parts.validation, shifted])
        rows.append([level, *(f"{each.mean():.3f} ± {each.std(ddof=1):.3f}" for each in accuracies)])
        scores.append(accuracies[1])
    anova, freedom = f_oneway(*scores), (len(LEVELS) - 1, len(LEVELS) * (len(HEAD_SEEDS) - 1))
    header = ["Training set", "First finding", "Its first latent", "η² with hue", "η² with digit"]
    text = "\n".join(
        [
            table(["Training set", "Validation accuracy", "Shifted-test accuracy"], rows),
            f"ANOVA of the shifted-test accuracies: F{freedom} = {anova.statistic:.1f}, p = {anova.pvalue:.2g}\n",
            table(header, findings),
        ]
    )
    (out / "results.md").write_text(text, encoding="utf-8")
    print(text)


if __name__ == "__main__":
    typer.run(main)
