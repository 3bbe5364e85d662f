"""Trials and confounds to findings: one for each shortcut, in plain words."""

from typing import NamedTuple

import numpy as np

from whyserve.core.types import Floats, Indices, Mask
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.metadata import columns_with_few_levels
from whyserve.model.metrics.bootstrap import Share
from whyserve.model.tasks import Classification
from whyserve.workflows.audit.report import Finding, Offer, Tracking, TurnedScan
from whyserve.workflows.audit.trials import Traced
from whyserve.workflows.shortcuts.effects import Confound, find_confounds, goes_with, observed_findings
from whyserve.workflows.shortcuts.looks import Look
from whyserve.workflows.shortcuts.shortcut import Shortcut

SHOWN = 4
_LEAST_CARRIED, _LEAST_TRACKED = 0.1, 0.25  # for a feature to stand under a finding


class Features(NamedTuple):
    """What each latent and each concept tracks, by index."""

    latents: list[list[Tracking]]
    concepts: list[list[Tracking]]


def offer_of(shortcut: Shortcut, effect: Share, data: Dataset) -> Offer:
    label, (own, others) = data.classes[shortcut.label], _shares(shortcut.bearers, shortcut.label, data)
    summary = (
        f"{own:.0%} of the {label} scans have {shortcut.in_words()}, against {others:.0%} of the others. Given that, "
        f"{_with_interval(effect)} of the other classes' scans are turned into {label}."
    )
    return Offer(
        kind=shortcut.kind,
        label=label,
        effect=effect.mean,
        effect_interval=effect.interval,
        summary=summary,
        share_of_class=own,
        share_of_others=others,
        probes=shortcut.strengths if isinstance(shortcut, Look) else None,
    )


def gather_findings(
    traced: list[Traced], features: Features, logits: Floats, task: Classification, data: Dataset
) -> list[Finding]:
    """Strongest first."""
    confounds, called = find_confounds(data, columns_with_few_levels(data)), task.called(logits)
    used = [each for each in traced if each.trial.effect.is_finding]
    observed = observed_findings(confounds, [each.trial.shortcut for each in used], data, called)
    found = [_tried(each, confounds, called, task, data) for each in used]
    found += [_observed(confound, effect, features, called, data) for confound, effect in observed]
    found.sort(key=lambda each: -each.effect)
    return [each.model_copy(update={"number": number}) for number, each in enumerate(found, 1)]


def _tried(traced: Traced, confounds: list[Confound], called: Mask, task: Classification, data: Dataset) -> Finding:
    shortcut = traced.trial.shortcut
    offer = offer_of(shortcut, traced.trial.effect.share, data)
    source = next((each for each in confounds if goes_with(each, shortcut)), None)
    where = f" The scans that have it are mostly those with {source.column} = {source.level}." if source else ""
    return Finding(
        **offer.model_dump() | {"summary": offer.summary + where},
        column=source and source.column,
        level=source and source.level,
        **_under(traced.latent_shares, traced.concept_shares, _LEAST_CARRIED),
        examples=_examples(traced.rows, called[traced.rows], task.called(traced.logits), data),
        shortcut=shortcut,
        bearers=_bearers(shortcut.bearers, shortcut.label, data),
    )


def _observed(confound: Confound, effect: Share, features: Features, called: Mask, data: Dataset) -> Finding:
    column, level, at, bearers = confound
    label, (own, others) = data.classes[at], _shares(bearers, at, data)
    summary = (
        f"{own:.0%} of the {label} scans have {column} = {level}, against {others:.0%} of the others. Of the other "
        f"classes' scans, {_with_interval(effect)} more are called {label} if they have it too. This is observed, and "
        "not tried: no probe reproduces what sets those scans apart."
    )
    tracked = (
        np.array([max([0, *(each.within_class or 0 for each in feature if each.column == column)]) for feature in kind])
        for kind in features
    )
    rows = data.one_per_group(np.flatnonzero(bearers & called[:, at] & (data.indicators[:, at] == 0)))
    return Finding(
        kind="metadata",
        label=label,
        effect=effect.mean,
        effect_interval=effect.interval,
        summary=summary,
        share_of_class=own,
        share_of_others=others,
        column=column,
        level=level,
        **_under(next(tracked), next(tracked), _LEAST_TRACKED),
        examples=_examples(rows, None, called[rows], data),
        bearers=_bearers(bearers, at, data),
    )


def _under(latents: Floats, concepts: Floats, least: float) -> dict[str, list[float]]:
    """The fields that name the features with at least this share."""
    fields: dict[str, list[float]] = {}
    for kind, shares in (("latent", latents), ("concept", concepts)):
        order = np.argsort(-shares)[: np.sum(shares >= least)]
        fields |= {f"{kind}s": order.tolist(), f"{kind}_shares": shares[order].tolist()}
    return fields


def _examples(rows: Indices, before: Mask | None, after: Mask, data: Dataset) -> list[TurnedScan]:
    assert isinstance(data.task, Classification)
    words = data.task.called_in_words
    earlier = [None] * len(rows) if before is None else words(data.classes, before)
    return [
        TurnedScan(row=row, name=data.names[row], label=data.label_text(row), before=old, after=new)
        for row, old, new in zip(rows[:SHOWN].tolist(), earlier, words(data.classes, after), strict=False)
    ]


def _bearers(bearers: Mask, label: int, data: Dataset) -> list[int]:
    return data.one_per_group(np.flatnonzero(bearers & (data.indicators[: len(bearers), label] == 1)))[:SHOWN].tolist()


def _shares(bearers: Mask, label: int, data: Dataset) -> tuple[float, float]:
    truth = data.indicators[: len(bearers), label]
    return float(bearers[truth == 1].mean()), float(bearers[truth == 0].mean())


def _with_interval(share: Share) -> str:
    return "{:.0%} ({:.0%} to {:.0%})".format(share.mean, *share.interval)
