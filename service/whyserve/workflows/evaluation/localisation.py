"""The maps' hits and shares, over the images that have masks."""

import numpy as np
from pydantic import BaseModel, Field

from whyserve.core.types import Floats
from whyserve.datasets.dataset import Dataset
from whyserve.model.metrics.bootstrap import Share, share_of
from whyserve.workflows.evaluation.table import markdown


class MapPlace(BaseModel):
    hits: Share = Field(description="The smoothed map's peak is inside the outline, or within 2 px of it.")
    hits_by_class: dict[str, Share]
    inside: Share = Field(description="The share of the map's positive part that is inside the outline.")


class Localisation(BaseModel):
    images: list[str] = Field(description="Rightly classified or not. Each map is of the predicted class.")
    maps: dict[str, MapPlace]


def summarise(found: dict[str, Floats], data: Dataset) -> Localisation:
    """`found` holds each map's [images, 2] hits and shares."""
    groups = np.arange(len(data)) if data.groups is None else data.groups
    classes = {data.stratum_name(stratum): data.strata == stratum for stratum in np.unique(data.strata)}
    maps = {
        name: MapPlace(
            hits=share_of(values[:, 0], groups),
            hits_by_class={label: share_of(values[rows, 0], groups[rows]) for label, rows in classes.items()},
            inside=share_of(values[:, 1], groups),
        )
        for name, values in found.items()
    }
    return Localisation(images=data.names.tolist(), maps=maps)


def as_markdown(localisation: Localisation) -> str:
    rows = [
        [
            name,
            "{:.2f} ({:.2f} to {:.2f})".format(place.hits.mean, *place.hits.interval),
            *(f"{each.mean:.2f}" for each in place.hits_by_class.values()),
            f"{place.inside.mean:.2f}",
        ]
        for name, place in localisation.maps.items()
    ]
    return markdown(["map", "hits", *next(iter(localisation.maps.values())).hits_by_class, "share inside"], rows)
