"""The audit as one HTML page that loads nothing."""

import numpy as np
from PIL import Image, ImageDraw

from whyserve.core.types import Floats, Values, as_floats
from whyserve.datasets.dataset import Dataset
from whyserve.render.figures.overlays import Scale, overlay, peak
from whyserve.render.figures.pages import address, page
from whyserve.render.figures.patches import middle_slice
from whyserve.render.figures.pictures import concept_title, fitted, latent_title, picture, strip
from whyserve.workflows.audit.concept_findings import CONCEPT_THRESHOLD
from whyserve.workflows.audit.concept_survey import SHOWN, ConceptObservations
from whyserve.workflows.audit.findings import extreme_rows
from whyserve.workflows.audit.report import AuditReport, MeanMap, StampFindings
from whyserve.workflows.audit.survey import Observations

_MAP_PIXELS = 256
_HOTSPOT_COLOUR = "#e07b00"


def render(report: AuditReport, seen: Observations, read: ConceptObservations | None, data: Dataset) -> str:
    backdrop = as_floats(data.images[: report.detailed_images]).mean(0)
    shown = range(len(seen.traversals))

    def stamps(stamp: StampFindings) -> list[str]:
        images = [data.images[row] for row in stamp.rows[:SHOWN]]
        images = [each[:, at] for each, at in zip(images, stamp.frames, strict=False)] if stamp.frames else images
        return [address(_around(image, box)) for image, box in zip(images, stamp.boxes, strict=False)]

    return page(
        "whyserve.workflows.audit",
        "page.html",
        concept_title=lambda concept: concept_title(concept.index, concept.name, concept.model_labelled),
        concept_threshold=CONCEPT_THRESHOLD,
        concept_examples=read.examples if read else [],
        stamps=stamps,
        report=report,
        title=lambda latent: latent_title(latent.index, latent.name),
        largest=float(seen.global_attribution.max(initial=0)) or 1,
        map_image=lambda mean_map: address(_with_hotspot(mean_map, backdrop)),
        traversals=lambda latent: [
            (data.label_text(row), address(strip(seen.traversals[row, latent.index]))) for row in shown
        ],
        extremes=lambda latent: [
            [address(picture(as_floats(middle_slice(data.images[row])))) for row in rows]
            for rows in extreme_rows(seen.latents[:, latent.index])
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


def _around(image: Values, box: list[int]) -> Image.Image:
    left, top, right, bottom = box
    x, y, reach = (left + right) // 2, (top + bottom) // 2, max(right - left, bottom - top) // 2 + 4
    close = picture(as_floats(image)).crop((x - reach, y - reach, x + reach + 1, y + reach + 1))
    return close.resize((_MAP_PIXELS // 2,) * 2, Image.Resampling.NEAREST)
