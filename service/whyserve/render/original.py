"""The frame or the volume that was explained, as a viewer shows it: what figures and DICOM results are drawn on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import PIL.Image

from whyserve.core.options import Window
from whyserve.images.display import as_pillow, to_levels
from whyserve.images.geometry import TURNS
from whyserve.images.image import Grid, Image
from whyserve.images.preprocessing import Preprocessing, pictures
from whyserve.images.readers.base import ReadOptions
from whyserve.images.volumes.listing import StoredFrame
from whyserve.images.volumes.spacing import uneven_places
from whyserve.images.volumes.volume import Frame
from whyserve.render.figures.planes import Voxels


def shown_window(image: Image, preprocessing: Preprocessing, options: ReadOptions) -> Window | None:
    """The model's window, or else the request's. None leaves the image in the file's own."""
    loader = preprocessing.steps[0]
    if isinstance(loader, pictures.Window) and len(image.values) == 1 and not options.prepared_range:
        return loader.center, loader.width
    return options.window


@dataclass(frozen=True)
class Original:
    stored: PIL.Image.Image  # on the pixel grid that the file stores
    orientation: int  # the EXIF code of the turn that makes it upright
    pixel_aspect: float  # an upright pixel's height over its width
    file: bytes  # empty if the image came from none
    number: int  # of the frame in that file
    locate: Callable[[], Grid]  # finds its place in its volume
    voxels: Voxels | None = None  # For a 3-D model, the whole volume. `stored` is then its first slice.
    slices: Sequence[StoredFrame] = ()  # of such a volume, if it is DICOM

    @classmethod
    def of(cls, frame: Frame, preprocessing: Preprocessing, options: ReadOptions) -> Self:
        image = replace(frame.image, values=preprocessing.shown(frame.image.values))
        window = shown_window(image, preprocessing, options)
        levels, hints = to_levels(image, window, preprocessing.background), image.display
        voxels = None
        if levels.ndim == 4:
            voxels = Voxels(levels if frame.file else levels.copy(), image.affine, hints, uneven_places(frame.slices))
        shown = as_pillow(levels[:, 0] if voxels else levels)
        shown = shown.copy() if shown.readonly and not frame.file else shown  # The caller may change their array.
        aspect = 1 / hints.pixel_aspect if TURNS[hints.orientation][0] else hints.pixel_aspect
        locate = frame.locate or partial(Grid, *frame.grid)
        return cls(shown, hints.orientation, aspect, frame.file, frame.number, locate, voxels, frame.slices)

    @property
    def nbytes(self) -> int:
        """Pillow keeps a colour pixel in four bytes."""
        picture = self.stored.width * self.stored.height * (1 if self.stored.mode == "L" else 4)
        return picture + (self.voxels.levels.nbytes if self.voxels else 0)
