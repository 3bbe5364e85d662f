"""The audit as one HTML page that loads nothing."""

import numpy as np
from PIL import Image, ImageDraw

from whyserve.core.types import Floats
from whyserve.datasets.dataset import Dataset
from whyserve.images.preprocessing import Preprocessing
from whyserve.render.figures.overlays import Scale, overlay, peak
from whyserve.render.figures.pages import address, page
from whyserve.render.figures.patches import middle_slice
from whyserve.render.figures.pictures import concept_title, fitted, latent_title, picture, strip
from whyserve.workflows.audit.concept_survey import ConceptObservations
from whyserve.workflows.audit.conclusions import extreme_rows
from whyserve.workflows.audit.report import AuditReport, Finding, MeanMap, TurnedScan
from whyserve.workflows.audit.survey import Observations
from whyserve.workflows.shortcuts.markers import without_marks
from whyserve.workflows.shortcuts.shortcut import Kind, planes_of

_KINDS: dict[Kind, str] = {
    "marker": "A marker",
    "border": "The border",
    "background": "The background",
    "colour": "The colour",
    "exposure": "The exposure",
    "texture": "The texture",
    "metadata": "Where a scan comes from",
}
_MAP_PIXELS = 256
_HOTSPOT_COLOUR = "#e07b00"


def render(
    report: AuditReport, seen: Observations, read: ConceptObservations | None, data: Dataset, steps: Preprocessing
) -> str:
    """`data` holds pictures."""
    backdrop = steps.shown(data.images[: report.detailed_images]).mean(0)
    shown = range(len(seen.traversals))

    def drawn(scan: Floats, changed: Floats | None = None) -> str:
        """Of a volume, the slice in which it differs most from the changed one, or else the middle one."""
        if changed is None:
            return address(picture(middle_slice(steps.shown(scan))))
        differences = planes_of(np.abs(scan - changed)).sum((1, 2, 3))
        return address(picture(planes_of(steps.shown(scan))[differences.argmax()]))

    def bearer(finding: Finding, scan: Floats) -> str:
        return drawn(scan, without_marks(scan)[0] if finding.kind == "marker" else None)

    def before_and_after(finding: Finding, example: TurnedScan) -> tuple[str, str | None]:
        scan = data.images[example.row]
        if finding.shortcut is None:
            return drawn(scan), None
        given = finding.shortcut.tried_on(scan, example.row)
        return drawn(scan, given), drawn(given, scan)

    return page(
        "whyserve.workflows.audit",
        "page.html",
        report=report,
        kinds=_KINDS,
        bearers=lambda finding: [bearer(finding, data.images[row]) for row in finding.bearers],
        pictures=before_and_after,
        concept_titles={
            each.index: concept_title(each.index, each.name, each.model_labelled) for each in report.concepts
        },
        latent_titles={each.index: latent_title(each.index, each.name) for each in report.latents},
        concept_examples=read.examples if read else [],
        largest=float(seen.global_attribution.max(initial=0)) or 1,
        map_image=lambda mean_map: address(_with_hotspot(mean_map, backdrop)),
        traversals=lambda latent: [
            (data.label_text(row), address(strip(seen.traversals[row, latent.index]))) for row in shown
        ],
        extremes=lambda latent: [
            [drawn(data.images[row]) for row in rows] for rows in extreme_rows(seen.latents[:, latent.index])
        ],
    )


def _with_hotspot(mean_map: MeanMap, backdrop: Floats) -> Image.Image:
    values = mean_map.values
    if (frame := mean_map.hotspot.get("frame")) is not None:
        values, backdrop = values[frame], backdrop[:, frame]
    scan = picture(backdrop).resize(
        fitted((backdrop.shape[2], backdrop.shape[1]), _MAP_PIXELS, _MAP_PIXELS), Image.Resampling.BICUBIC
    )
    image = overlay(scan, values, Scale(0, peak(mean_map.values), signed=False))
    left, top, side = (
        np.array([mean_map.hotspot[key] for key in ("left", "top", "side")]) * _MAP_PIXELS / max(backdrop.shape[1:])
    )
    ImageDraw.Draw(image).rectangle((left, top, left + side - 1, top + side - 1), outline=_HOTSPOT_COLOUR, width=2)
    return image
