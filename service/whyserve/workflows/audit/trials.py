"""Trying each shortcut on the model, and reading which concepts and latents carry it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from whyserve.core.storage.jobs import Arrays, ResumableJobs
from whyserve.core.types import Floats, Indices, Mask
from whyserve.datasets.dataset import Dataset
from whyserve.model.tasks import classification_of
from whyserve.workflows.audit.asking import Audited, stacked
from whyserve.workflows.audit.concept_survey import ConceptObservations, read_concepts
from whyserve.workflows.audit.survey import Observations, read_latents
from whyserve.workflows.shortcuts.effects import Trial, tried_findings
from whyserve.workflows.shortcuts.shortcut import Shortcut

_TRACED = 24  # of the scans whose answer a shortcut turns


class Traced(NamedTuple):
    """A trial, with what the first of its turned scans show. Where it is no finding, the arrays are empty."""

    trial: Trial
    rows: Indices  # [T]
    logits: Floats  # [T, K]: with the shortcut
    # Each feature's share of how far the shortcut moves those scans towards its class.
    latent_shares: Floats
    concept_shares: Floats


def try_shortcuts(
    shortcuts: list[Shortcut],
    audited: Audited,
    data: Dataset,
    seen: Observations,
    read: ConceptObservations | None,
    jobs: ResumableJobs,
) -> list[Traced]:
    task = classification_of(audited.description)

    def run(stage: str, ask: Callable[[Floats], Arrays], shortcut: Shortcut, rows: Indices) -> Arrays:
        """A job's number stands for the shortcut and the row."""
        first = next(at for at, each in enumerate(shortcuts) if each is shortcut) * len(data)

        def job(number: int) -> Arrays:
            return ask(shortcut.tried_on(data.images[number - first], number - first))

        job.__name__ = ask.__name__
        return stacked(list(jobs.run(stage, job, (first + rows).tolist())))

    def trying(picture: Floats) -> Arrays:
        return {"logits": np.array(audited.ask(picture, methods="none").prediction.logits)}

    def tracing(picture: Floats) -> Arrays:
        return read_latents(audited, picture) | (read_concepts(audited, picture) if read else {})

    def answers(shortcut: Shortcut, rows: Indices) -> Mask:
        return task.called(run("Trying a shortcut", trying, shortcut, rows)["logits"])

    def traced(trial: Trial) -> Traced:
        rows, nothing = data.one_per_group(trial.turned)[:_TRACED], np.zeros(0)
        if not trial.effect.is_finding:
            return Traced(trial, rows[:0], nothing, nothing, nothing)
        after = run("Tracing a shortcut", tracing, trial.shortcut, rows)
        # A finding's logit stands by itself. A class's counts against that of the former answer.
        signs = np.eye(len(data.classes))[trial.shortcut.label] - task.called(seen.logits[rows]) * (
            not data.is_multi_label
        )
        moved = np.sum(signs * (after["logits"] - seen.logits[rows]))
        latents = np.einsum("tk,tkl->l", signs, after["contributions"] - seen.contributions[rows])
        concepts = np.einsum("tk,tjk->j", signs, after["effects"] - read.effects[rows]) if read else nothing
        return Traced(trial, rows, after["logits"], latents / moved, concepts / moved)

    return list(map(traced, tried_findings(shortcuts, data, task.called(seen.logits), answers)))
