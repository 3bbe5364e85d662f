"""The options that say which frames to read, and how."""

from whyserve.bundle.manifest import Manifest
from whyserve.errors import BadOptionError
from whyserve.imaging.picture import Reading
from whyserve.imaging.volumes.members import Files, is_series
from whyserve.inference.volume_rule import normal_class
from whyserve.planning.resolve import label_of
from whyserve.schema.options import ExplainOptions, PredictOptions
from whyserve.schema.results import PredictResult
from whyserve.settings import Settings


def reading_for(options: PredictOptions | ExplainOptions, settings: Settings) -> Reading:
    frame = 0 if options.frame == "all" else options.frame
    return Reading(frame, options.window, settings.max_pixels, settings.max_frames, settings.max_volume_bytes)


def is_whole_volume(options: PredictOptions | ExplainOptions, files: Files | None = None, frames: int = 1) -> bool:
    """With no `frame`, a series is, and so is a file once its first frame has shown that it has several."""
    has_several = frames > 1 or (files is not None and is_series(files))
    return options.frame == "all" or (options.frame is None and has_several)


def normal_label(options: PredictOptions | ExplainOptions, manifest: Manifest) -> str | None:
    if options.normal is None:
        return normal_class(manifest.labels)
    if manifest.task == "multi_label":
        raise BadOptionError(f"Bad option 'normal': {manifest.name} judges each finding by itself. Leave it out.")
    return label_of(options.normal, manifest, "normal")


def for_key_frame(options: ExplainOptions, volume: PredictResult) -> ExplainOptions:
    """A multi-label volume's leading finding may not be its key frame's."""
    target = volume.prediction.leading if options.target is None else options.target
    return options.model_copy(update={"frame": volume.frame, "target": target})
