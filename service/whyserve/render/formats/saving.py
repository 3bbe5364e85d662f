"""An explanation as a folder: a file in each format, and an overlay for each map."""

from collections.abc import Iterator
from pathlib import Path

from PIL import ExifTags, Image

from whyserve.core.results import pixel_maps
from whyserve.render.figures.canvas import stamped
from whyserve.render.figures.captions import caution, frames_line
from whyserve.render.figures.outlines import with_concepts
from whyserve.render.figures.overlays import overlay, scale_of
from whyserve.render.figures.pictures import png, to_stored, to_upright
from whyserve.render.formats import FORMATS
from whyserve.render.formats.spec import Explained, name_parts


def save(explained: Explained, folder: Path) -> None:
    maps = folder / "overlays"
    maps.mkdir(parents=True, exist_ok=True)
    # What an earlier explanation wrote here would pass for a part of this one.
    for stale in (*maps.glob("image_to_*.png"), maps / "concepts.png", *(folder / spec.filename for spec in FORMATS)):
        stale.unlink(missing_ok=True)
    for name, data in overlays(explained):
        (maps / f"{name}.png").write_bytes(data)
    for spec in FORMATS:
        if spec.is_saved(explained):
            (folder / spec.filename).write_bytes(spec.write(explained))


def overlays(explained: Explained) -> Iterator[tuple[str, bytes]]:
    """A name and a PNG per pixel map. It has the original's grid and orientation tag, so the two always align."""
    orientation, exif = explained.picture.orientation, Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    which = "" if explained.planes else frames_line(explained.result).partition(". ")[0]
    note = " ".join(filter(None, (caution(explained.result), which)))

    def file(image: Image.Image) -> bytes:
        return png(to_stored(stamped(to_upright(image, orientation), note), orientation) if note else image, exif=exif)

    if explained.result.concepts:
        yield "concepts", file(to_stored(with_concepts(explained.drawn, explained.upright), orientation))
    for found in pixel_maps(explained.drawn):
        image = overlay(
            explained.picture.stored, found.values, scale_of(found), explained.result.geometry.crop, orientation
        )
        yield "-".join(name_parts(found)).replace(":", "_"), file(image)
