"""The audit as one HTML page that loads nothing."""

import base64

import jinja2
import numpy as np
from PIL import Image, ImageDraw

from whyserve.audit.findings import extreme_rows
from whyserve.audit.report import AuditReport, MeanMap
from whyserve.audit.survey import Observations
from whyserve.data.dataset import Dataset
from whyserve.figures.overlays import Scale, overlay, peak
from whyserve.figures.pictures import latent_title, picture, png, strip
from whyserve.schema.arrays import Floats, unit_range

_MAP_PIXELS = 256
_HOTSPOT_COLOUR = "#e07b00"


def render(report: AuditReport, seen: Observations, data: Dataset) -> str:
    backdrop = unit_range(data.images[: report.detailed_images]).mean(0)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("whyserve.audit", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["percent"] = lambda value: "n/a" if value is None else f"{round(100 * value)}%"
    shown = range(len(seen.traversals))
    return templates.get_template("page.html").render(
        report=report,
        title=lambda latent: latent_title(latent.index, latent.name),
        largest=float(seen.global_attribution.max(initial=0)) or 1,
        map_image=lambda mean_map: _address(_with_hotspot(mean_map, backdrop)),
        traversals=lambda latent: [
            (data.label_text(row), _address(strip(seen.traversals[row, latent.index]))) for row in shown
        ],
        extremes=lambda latent: [
            [_address(picture(unit_range(data.images[row]))) for row in rows]
            for rows in extreme_rows(seen.latents[:, latent.index])
        ],
    )


def _with_hotspot(mean_map: MeanMap, backdrop: Floats) -> Image.Image:
    scan = picture(backdrop).resize((_MAP_PIXELS,) * 2, Image.Resampling.BICUBIC)
    image = overlay(scan, mean_map.values, Scale(0, peak(mean_map.values), signed=False))
    left, top, side = (
        np.array([mean_map.hotspot[key] for key in ("left", "top", "side")]) * _MAP_PIXELS / backdrop.shape[1]
    )
    ImageDraw.Draw(image).rectangle((left, top, left + side - 1, top + side - 1), outline=_HOTSPOT_COLOUR, width=2)
    return image


def _address(image: Image.Image) -> str:
    return "data:image/png;base64," + base64.b64encode(png(image)).decode()
