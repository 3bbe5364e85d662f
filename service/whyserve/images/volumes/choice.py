"""One frame, chosen from a file or a series."""

from dataclasses import dataclass, replace

from whyserve.core.results import ResultWarning
from whyserve.images.decode import ImageSource, read
from whyserve.images.picture import Picture, Reading
from whyserve.images.volumes.members import Files, is_series
from whyserve.images.volumes.volume import Volume, open_volume


@dataclass(frozen=True)
class Chosen:
    image: ImageSource  # the one file that holds it, or what Python was given
    reading: Reading  # whose frame is its number in that file
    frames: int | None = None  # in its volume
    warnings: tuple[ResultWarning, ...] = ()  # of its volume

    @classmethod
    def of(cls, volume: Volume, index: int) -> "Chosen":
        frame = volume.frames[index]
        return cls(
            frame.member.read(), replace(volume.reading, frame=frame.number), len(volume.frames), tuple(volume.warnings)
        )

    @property
    def file(self) -> bytes:
        return self.image if isinstance(self.image, bytes) else b""

    def picture(self) -> Picture:
        picture = read(self.image, self.reading)
        return replace(picture, frames=self.frames or picture.frames, warnings=(*self.warnings, *picture.warnings))


def choose_frame(source: Files, reading: Reading) -> Chosen:
    if isinstance(source, bytes) and not is_series(source):
        return Chosen(source, reading)
    volume, frame = open_volume(source, reading), reading.frame or 0
    if frame not in volume.frames:
        reading.check_frame(min(frame, len(volume.frames)))
    return Chosen.of(volume, frame)
