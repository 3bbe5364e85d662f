"""The Python interface: `whyserve.load`."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from whyserve.bundle.reading import Bundle, open_bundle
from whyserve.errors import UnknownModelError, WhyserveError, quoted
from whyserve.explain.backends import load_backend
from whyserve.imaging.batches import file_name, is_batch, plain
from whyserve.imaging.decode import ImageSource, decode
from whyserve.imaging.picture import Picture
from whyserve.imaging.prepare import Scan, prepare, with_input
from whyserve.inference.classifier import BATCH, Classifier
from whyserve.planning.description import ModelDescription, describe_model
from whyserve.planning.resolve import resolve
from whyserve.results import Batch, Explanation, Original, Predicted, Result
from whyserve.schema.options import ExplainOptions, PredictOptions
from whyserve.schema.progress import Progress, silent
from whyserve.settings import Settings, read_settings

if TYPE_CHECKING:
    from torch import Tensor, nn

    from whyserve.explain.backends.base import Backend
    from whyserve.nets.loading import LiftedNetwork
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

    @overload
    def predict(self, image: ImageSource, **options: Any) -> Predicted: ...
    @overload
    def predict(self, image: Iterable[Any], **options: Any) -> Batch[Predicted]: ...
    def predict(self, image: Any, **options: Any) -> Predicted | Batch[Predicted]:
        """Classify a path, a file's bytes, a PIL image, an array or a tensor; or a batch of them.

        The options are those of /predict.
        """
        parsed = PredictOptions.parse(options)
        self._check_name(parsed)

        def classify(images: Iterator[tuple[Any, Picture]]) -> Iterator[Predicted]:
            while scans := [self._scan(picture) for _, picture in islice(images, BATCH)]:
                for scan, result in zip(scans, self._classifier.predict(scans), strict=True):
                    yield Predicted.model_construct(**dict(with_input(result, scan, "input" in parsed.include)))

        return self._each(image, parsed, classify)

    @overload
    def explain(self, image: ImageSource, *, progress: Progress = silent, **options: Any) -> Explanation: ...
    @overload
    def explain(self, image: Iterable[Any], *, progress: Progress = silent, **options: Any) -> Batch[Explanation]: ...
    def explain(self, image: Any, *, progress: Progress = silent, **options: Any) -> Explanation | Batch[Explanation]:
        """Classify and explain an image or a batch. The options are those of /explain.

        `progress(stage, done, total)` is called between chunks of work, and may raise to stop it.
        """
        from whyserve.explain.engine import explain

        parsed = ExplainOptions.parse(options)
        self._check_name(parsed)
        plan = resolve(parsed, self._bundle.manifest)

        def original(source: Any, picture: Picture) -> Original:
            kept = source if isinstance(source, bytes) else replace(picture, image=picture.image.copy())
            return Original(kept, plan, self._bundle.manifest.input.background, self._settings.max_pixels)

        def explain_all(images: Iterator[tuple[Any, Picture]]) -> Iterator[Explanation]:
            # All are read first, so that a bad last image does not waste the work on the others.
            for scan, kept in [(self._scan(picture), original(source, picture)) for source, picture in images]:
                yield Explanation.of(explain(self._backend, scan, plan, progress), kept)

        return self._each(image, parsed, explain_all)

    @property
    def encoder(self) -> "nn.Module":
        """[N, C, H, W] in [0, 1] to the latent means, or to a plain classifier's features or scores."""
        return self._network.encoder

    @property
    def head(self) -> "nn.Module":
        """The encoder's output to logits."""
        return self._network.head

    @cached_property
    def references(self) -> "Tensor":
        """[R, C, H, W] in [0, 1]: the images that expected gradients starts from."""
        import torch

        from whyserve.nets.loading import load_references

        return load_references(self._bundle, self._network, torch.device("cpu"))

    @cached_property
    def _network(self) -> "Network | LiftedNetwork":
        """The caller's own copy, on the CPU: hooking or changing it leaves `explain` alone."""
        import torch

        from whyserve.nets.loading import load_lifted, load_network

        return (load_lifted if self._bundle.manifest.lifted else load_network)(self._bundle, torch.device("cpu"))

    @cached_property
    def _backend(self) -> "Backend":
        return load_backend(self._classifier, self._settings.device)

    def _check_name(self, options: PredictOptions | ExplainOptions) -> None:
        if options.model not in (None, self.name):
            raise UnknownModelError(f"This model is {self.name}, not {quoted(options.model)}. Load the other one.")

    def _each(
        self,
        given: Any,
        options: PredictOptions | ExplainOptions,
        work: Callable[[Iterator[tuple[Any, Picture]]], Iterator[Result]],
    ) -> Result | Batch[Result]:
        """`work` gets each image as its file's bytes, or as it was given, and decoded."""
        several, files = is_batch(given := plain(given)), []

        def decoded() -> Iterator[tuple[Any, Picture]]:
            for number, image in enumerate(map(plain, given) if several else [given]):
                files.append(file := file_name(image))
                source = image if file is None else Path(file).read_bytes()
                try:
                    picture = decode(source, self._settings.max_pixels, options.frame, options.window)
                except WhyserveError as error:
                    if several:
                        error.args = (f"Image {number} of the batch{f' ({file})' if file else ''}: {error}",)
                    raise
                yield source, picture

        results = list(work(decoded()))
        return Batch(results, files) if several else results[0]

    def _scan(self, picture: Picture) -> Scan:
        return prepare(picture, self._bundle.manifest.input)
