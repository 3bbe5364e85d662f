"""MODEL_CARD.md."""

import re
from typing import Any

from whyserve.core.results import NOTICE
from whyserve.model.bundle.manifest import ConceptDictionary, Manifest, MapChoice
from whyserve.model.tasks import Classification, task_of

REFERENCE_NOTES = {
    "decoded": "The references are latent codes, decoded at load time. They hold no image's pixels.",
    "means": "The references are coarse means over many patients, or flat greys. They show no patient.",
    "scans": "**The references are patients' scans, and any caller can read them.** Share and serve the bundle as you "
    "would those scans.",
    None: "The bundle holds no reference images.",
}
PATIENT_PIXELS_NOTICE = "Warning: the bundle holds patients' pixels, and any caller of this model can read them."
CROSS_VALIDATION = "cross-validation"
# An import measures the first only where its data has no other.
PARTS = ("train", CROSS_VALIDATION, "validation", "test")


def escape(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    return re.sub(r"([\\`*_\[\]<>|&#~])", r"\\\1", " ".join(text.split()))


def model_card(manifest: Manifest, credit: str, history: str) -> bytes:
    """`credit` names the data and its licence; `history` says how the model came to be."""
    task = task_of(manifest)
    sections = [
        f"# {escape(manifest.name)}",
        escape(manifest.description),
        f"**{NOTICE}**",
        "## Model",
        f"- Input: {manifest.input.in_words()}.\n"
        f"- {task.noun.capitalize()}: {', '.join(map(escape, manifest.labels))}.\n"
        f"- {history}\n- {_calibration(manifest)}",
        "## Data",
        escape(credit) or "No source or licence was given for the data.",
        REFERENCE_NOTES[manifest.references],
        *_results(manifest),
        *_repair(manifest),
        "## Limits",
        "Scores hold for images like the training data, and say nothing of other devices, sites or "
        f"populations. {task.limit} Attributions describe what the model uses, not what causes a "
        "condition.",
    ]
    return ("\n\n".join(filter(None, sections)) + "\n").encode()


def _calibration(manifest: Manifest) -> str:
    is_classifier = isinstance(task_of(manifest), Classification)
    if (calibration := manifest.calibration) is None:
        return "Its probabilities are not calibrated." if is_classifier else "Its values have no intervals."
    fitted = "probabilities" if is_classifier else "intervals"
    rule = f" Its rule for volumes was fitted to {manifest.volume_rule.volumes}." if manifest.volume_rule else ""
    return f"Its {fitted} are calibrated on {calibration.images} images, and hold only for images like those.{rule}"


def with_concepts_section(card: bytes, concepts: ConceptDictionary) -> bytes:
    patches = (
        "The bundle holds patches of the images that show each concept. Share it as you would share those images."
        if concepts.has_examples
        else "They hold no image's pixels."
    )
    section = (
        f"{len(concepts.items)} concepts were fitted to {concepts.fitted_images} images. {patches} "
        f"{concepts.verdict()} Where the manifest marks a name as `model_labelled`, no clinician chose it."
    )
    return _with_section(card, "Concepts", section)


def with_maps_section(card: bytes, choice: MapChoice) -> bytes:
    caveat = "Faithfulness is the mean of insertion, 1 − deletion and IROF. Images that chose a map flatter it."
    return _with_section(card, "Main map", f"{escape(choice.in_words())} {caveat}")


def _with_section(card: bytes, title: str, text: str) -> bytes:
    """A stored card, with this section in the place of any earlier one."""
    rest = re.sub(rf"(?ms)^## {title}\r?\n.*?(?=^## |\Z)".encode(), b"", card)
    return rest.rstrip() + f"\n\n## {title}\n\n{text}\n".encode()


def _cell(scores: dict[str, Any], key: str) -> str:
    low, high = scores[f"{key}_interval"]
    return f"{scores[key]:.3f} ({low:.3f} to {high:.3f})"


def _findings(manifest: Manifest) -> list[str]:
    thresholds = dict(zip(manifest.labels, manifest.thresholds, strict=True))
    rows = [
        f"| {part} | {escape(name)} | {thresholds[name]:.3g} | {scores['positives']} | "
        + " | ".join(_cell(scores, key) for key in ("auc", "sensitivity", "specificity"))
        + " |"
        for part in PARTS
        for name, scores in manifest.metrics.get(part, {}).get("findings", {}).items()
    ]
    header = ["| Part | Finding | Threshold | Positives | AUC | Sensitivity | Specificity |", "| --- " * 7 + "|"]
    note = "The accuracies are means over the findings. The thresholds were chosen without the test, so quote that."
    return ["\n".join([*header, *rows]), note]


def _table(manifest: Manifest, measured: dict[str, Any]) -> str:
    if not isinstance(task := task_of(manifest), Classification):
        lines = ((part, task.measured_in_words(scores)) for part, scores in measured.items())
        return "\n".join(f"- {part}, {first}: {escape('; '.join(others))}." for part, (first, *others) in lines)
    rows = (
        f"| {part} | {scores['images']} | {_cell(scores, 'accuracy')} | {_cell(scores, 'balanced_accuracy')} |"
        for part, scores in measured.items()
    )
    return "\n".join(["| Part | Images | Accuracy | Balanced accuracy |", "| --- | --- | --- | --- |", *rows])


def _repair(manifest: Manifest) -> list[str]:
    if not (proof := manifest.metrics.get("repair")):
        return []
    rows = (
        "| {} | {before:.3f} | {after:.3f} | {:+.3f} to {:+.3f} |".format(
            escape(each["name"]), *each["interval"], **each
        )
        for each in (*proof["effects"], proof["fair_accuracy"], proof["accuracy"])
    )
    return [
        "## Repair",
        "On {images} test images of {patients} patients.".format(**proof),
        "\n".join(["| Figure | Parent | This model | The change's 95% interval |", "| --- " * 4 + "|", *rows]),
    ]


def _results(manifest: Manifest) -> list[str]:
    metrics = manifest.metrics
    if not (measured := {part: metrics[part] for part in PARTS if metrics.get(part)}):
        return ["## Results", "Accuracy was not measured on held-out images."]
    split = "No group has images in two parts." if metrics["grouped"] else "The data gave no groups to split by."
    if manifest.parent:
        split = "The repair did not train on these images. If its parent did, they flatter it."
    elif "imported" in manifest.origin:
        split = "These images were given at import. If the model was trained on them, they flatter it."
    sections = [
        "## Results",
        _table(manifest, measured),
        f"The ranges are 95% bootstrap intervals. {split}",
        *map(escape, metrics.get("assessment", ())[:1]),
    ]
    if manifest.thresholds:
        sections += _findings(manifest)
    if "total_correlation" in metrics:
        sections.append(
            f"{metrics['active_latents']} of {len(manifest.latents)} latents are active. Their total "
            f"correlation is {metrics['total_correlation']:.2f} nats; lower is better disentangled."
        )
    if manifest.decoder_withheld:
        sections.append("Its decoder could draw the training scans, so it was left out, and there are no traversals.")
    return sections
