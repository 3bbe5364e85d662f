"""MODEL_CARD.md."""

import re
from typing import Any

from whyserve.bundle.manifest import Manifest
from whyserve.schema.results import NOTICE

_REFERENCES = {
    "decoded": "The references are latent codes, decoded at load time. The bundle holds no image's pixels.",
    "images": "The references are stored as images. Where they are scans, share the bundle as you would those.",
    None: "The bundle holds no reference images.",
}


def escape(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    return re.sub(r"([\\`*_\[\]<>|&#~])", r"\\\1", " ".join(text.split()))


def model_card(manifest: Manifest, credit: str, history: str) -> bytes:
    """`credit` names the data and its licence; `history` says how the model came to be."""
    spec = manifest.input
    sections = [
        f"# {escape(manifest.name)}",
        escape(manifest.description),
        f"**{NOTICE}**",
        "## Model",
        f"- Input: {spec.size} x {spec.size} pixels, {'grey' if spec.channels == 1 else 'RGB'}.\n"
        f"- Classes: {', '.join(map(escape, manifest.labels))}.\n"
        f"- {history}",
        "## Data",
        escape(credit) or "No source or licence was given for the data.",
        _REFERENCES[manifest.references],
        *_results(manifest),
        "## Limits",
        "Scores hold for images like the training data, and say nothing of other devices, sites or "
        "populations. Every image gets one of the classes above, whatever it shows. Attributions describe "
        "what the model uses, not what causes a condition.",
    ]
    return ("\n\n".join(filter(None, sections)) + "\n").encode()


def _results(manifest: Manifest) -> list[str]:
    metrics = manifest.metrics

    def cell(scores: dict[str, Any], key: str) -> str:
        low, high = scores[f"{key}_interval"]
        return f"{scores[key]:.3f} ({low:.3f} to {high:.3f})"

    rows = [
        f"| {part} | {scores['images']} | {cell(scores, 'accuracy')} | {cell(scores, 'balanced_accuracy')} |"
        for part in ("validation", "test")
        if (scores := metrics.get(part))
    ]
    if not rows:
        return ["## Results", "Accuracy was not measured on held-out images."]
    sections = [
        "## Results",
        "\n".join(["| Part | Images | Accuracy | Balanced accuracy |", "| --- | --- | --- | --- |", *rows]),
        "The ranges are 95% bootstrap intervals. "
        + ("No group has images in two parts." if metrics["grouped"] else "The data gave no groups to split by."),
    ]
    if manifest.latents:
        sections.append(
            f"{metrics['active_latents']} of {len(manifest.latents)} latents are active. Their total "
            f"correlation is {metrics['total_correlation']:.2f} nats; lower is better disentangled."
        )
    return sections
