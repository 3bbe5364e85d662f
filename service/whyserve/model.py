"""The Python interface: `whyserve.load`."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

from whyserve.bundle.reading import Bundle, open_bundle
from whyserve.description import ModelDescription, describe_model
from whyserve.errors import UnknownModelError, quoted
from whyserve.imaging.decode import ImageSource, decode
from whyserve.imaging.prepare import Scan, prepare, with_input
from whyserve.inference import Classifier
from whyserve.plan import resolve
from whyserve.progress import Progress, silent
from whyserve.schema.options import ExplainOptions, PredictOptions
from whyserve.schema.results import ExplainResult, PredictResult
from whyserve.settings import Settings, read_settings

if TYPE_CHECKING:
    from torch import Tensor, nn

    from whyserve.explain.workbench import Workbench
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
        scan = self._scan(image, parsed)
        return with_input(self._classifier.predict([scan])[0], scan, "input" in parsed.include)

    def explain(self, image: ImageSource, *, progress: Progress = silent, **options: Any) -> ExplainResult:
        """Classify and explain. The options are those of /explain.

        `progress(stage, done, total)` is called between chunks of work, and may raise to stop it.
        """
        parsed = ExplainOptions.parse(options)
        plan, scan = resolve(parsed, self._bundle.manifest), self._scan(image, parsed)
        from whyserve.explain.engine import explain

        return explain(self._bench, scan, plan, progress)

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
    def _bench(self) -> "Workbench":
        from whyserve.explain.workbench import Workbench

        return Workbench(self._classifier, self._settings.device)

    def _scan(self, image: ImageSource, options: PredictOptions | ExplainOptions) -> Scan:
        if options.model not in (None, self.name):
            raise UnknownModelError(f"This model is {self.name}, not {quoted(options.model)}. Load the other one.")
        picture = decode(image, self._settings.max_pixels, options.frame, options.window)
        return prepare(picture, self._bundle.manifest.input)
