"""The Python interface: `whyserve.load`."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from whyserve.bundle.reading import Bundle, open_bundle
from whyserve.errors import NotAcceptableError, UnknownModelError, quoted
from whyserve.explain.backends import load_backend
from whyserve.formats import BY_MEDIA_TYPE
from whyserve.formats.spec import Explained, with_needs
from whyserve.imaging.decode import ImageSource, decode
from whyserve.imaging.picture import Picture
from whyserve.imaging.prepare import Scan, prepare, with_input
from whyserve.inference.classifier import Classifier
from whyserve.planning.description import ModelDescription, describe_model
from whyserve.planning.offers import offers
from whyserve.planning.resolve import resolve
from whyserve.schema.options import ExplainOptions, PredictOptions
from whyserve.schema.plan import Plan
from whyserve.schema.progress import Progress, silent
from whyserve.schema.results import ExplainResult, PredictResult
from whyserve.settings import Settings, read_settings

if TYPE_CHECKING:
    from torch import Tensor, nn

    from whyserve.explain.backends.base import Backend
    from whyserve.nets.network import Network


def load(name_or_folder: str | os.PathLike[str]) -> "Model":
    """Open a shipped model by name, or a bundle by folder, on the device that WHYSERVE_DEVICE names."""
    return Model(open_bundle(name_or_folder), read_settings())


class Model:
    """A verified bundle, from `whyserve.load`. Threads may share it. Predicting never imports PyTorch."""

    def __init__(self, bundle: Bundle, settings: Settings) -> None:
        self._bundle = bundle
        self._settings = settings
        self._classifier = Classifier(bundle, settings.device)

    def __repr__(self) -> str:
        return f"<whyserve.Model {self.name} {self.version}>"

    @property
    def name(self) -> str:
        return self._bundle.manifest.name

    @property
    def version(self) -> str:
        """A hash of the bundle's contents."""
        return self._bundle.version

    @property
    def labels(self) -> tuple[str, ...]:
        return self._bundle.manifest.labels

    @property
    def description(self) -> ModelDescription:
        """What GET /models/{name} says: the input, the latents, and what the model offers."""
        return describe_model(self._bundle)

    def predict(self, image: ImageSource, **options: Any) -> PredictResult:
        """Classify a path, a file's bytes, a PIL image or an array. The options are those of /predict."""
        parsed = PredictOptions.parse(options)
        scan = self._scan(self._picture(image, parsed))
        return with_input(self._classifier.predict([scan])[0], scan, "input" in parsed.include)

    def explain(self, image: ImageSource, *, progress: Progress = silent, **options: Any) -> ExplainResult:
        """Classify and explain. The options are those of /explain.

        `progress(stage, done, total)` is called between chunks of work, and may raise to stop it.
        """
        parsed = ExplainOptions.parse(options)
        plan = resolve(parsed, self._bundle.manifest)
        return self._explain(self._scan(self._picture(image, parsed)), plan, progress)

    def explain_as(self, media_type: str, image: ImageSource, *, progress: Progress = silent, **options: Any) -> bytes:
        """`explain`, as the file that /explain sends for this Accept header: "image/png" is the report figure."""
        if (output := BY_MEDIA_TYPE.get(media_type)) is None:
            raise NotAcceptableError(f"{quoted(media_type)} is none of {', '.join(BY_MEDIA_TYPE)}.")
        manifest = self._bundle.manifest
        parsed = with_needs(ExplainOptions.parse(options), [output], offers(manifest))
        plan = resolve(parsed, manifest)
        image = Path(image).read_bytes() if isinstance(image, str | os.PathLike) else image
        scan = self._scan(picture := self._picture(image, parsed))
        output.check(plan, scan.geometry.original)
        result, source = self._explain(scan, plan, progress), image if isinstance(image, bytes | bytearray) else b""
        return output.write(Explained(result, lambda: picture, manifest.input.background, bytes(source)))

    @property
    def encoder(self) -> "nn.Module":
        """[N, C, H, W] in [0, 1] to the latent means, or to a plain classifier's features."""
        return self._network.encoder

    @property
    def head(self) -> "nn.Module":
        """The encoder's output to logits."""
        return self._network.head

    @cached_property
    def references(self) -> "Tensor":
        """[R, C, H, W] in [0, 1]: the images that expected gradients starts from."""
        from whyserve.nets.loading import load_references

        return load_references(self._bundle, self._network)

    @cached_property
    def _network(self) -> "Network":
        """The caller's own copy, on the CPU: hooking or changing it leaves `explain` alone."""
        import torch

        from whyserve.nets.loading import load_network

        return load_network(self._bundle, torch.device("cpu"))

    @cached_property
    def _backend(self) -> "Backend":
        return load_backend(self._classifier, self._settings.device)

    def _explain(self, scan: Scan, plan: Plan, progress: Progress) -> ExplainResult:
        from whyserve.explain.engine import explain

        return explain(self._backend, scan, plan, progress)

    def _picture(self, image: ImageSource, options: PredictOptions | ExplainOptions) -> Picture:
        if options.model not in (None, self.name):
            raise UnknownModelError(f"This model is {self.name}, not {quoted(options.model)}. Load the other one.")
        return decode(image, self._settings.max_pixels, options.frame, options.window)

    def _scan(self, picture: Picture) -> Scan:
        return prepare(picture, self._bundle.manifest.input)
