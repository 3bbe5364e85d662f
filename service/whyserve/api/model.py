"""The Python interface: `whyserve.load`."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from whyserve.api.results import Batch, Explanation, Predicted, Result
from whyserve.core.errors import UnknownModelError, WhyserveError, quoted
from whyserve.core.options import ExplainOptions, PredictOptions
from whyserve.core.settings import Settings, read_settings
from whyserve.core.types import Progress, silent
from whyserve.explain.description import ModelDescription, describe_model
from whyserve.explain.planning import for_key_frame, normal_label, read_options, resolve
from whyserve.images.preprocessing import Preprocessing
from whyserve.images.readers.base import ReadOptions
from whyserve.images.sample import Sample
from whyserve.images.volumes.reading import files_at, read_scan
from whyserve.images.volumes.volume import Frame
from whyserve.model.bundle.reading import Bundle, open_bundle
from whyserve.model.classifier import Classifier, batch_size
from whyserve.model.volumes import Assessment, assess
from whyserve.render.original import Original

if TYPE_CHECKING:
    from torch import Tensor, nn

    from whyserve.model.network import Network


def load(name_or_folder: str | os.PathLike[str]) -> "Model":
    """Open a shipped model by name, or a bundle by folder, on the device that WHYSERVE_DEVICE names."""
    return Model(open_bundle(name_or_folder), read_settings())


ImageSource = str | os.PathLike[str] | bytes | bytearray | Image | NDArray[Any] | Mapping[str, Any]


class _Input(NamedTuple):
    sample: Sample | None  # A volume has one only if the answer needs its pixels.
    original: Original | None  # if it is to be explained
    assessment: Assessment | None  # of a volume, whose key frame the others are


class Model:
    """A verified bundle, from `whyserve.load`. Threads may share it. Predicting never imports PyTorch."""

    def __init__(self, bundle: Bundle, settings: Settings) -> None:
        self._bundle = bundle = bundle.in_memory()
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

    @property
    def preprocessing(self) -> Preprocessing:
        return self._bundle.manifest.input

    @overload
    def predict(self, image: ImageSource, **options: Any) -> Predicted: ...
    @overload
    def predict(self, image: Iterable[Any], **options: Any) -> Batch[Predicted]: ...
    def predict(self, image: Any, **options: Any) -> Predicted | Batch[Predicted]:
        """Classify a path, a file's bytes, a PIL image, an array or a tensor; or a batch of them.

        The options are those of /predict. A file of several frames, or a folder, is one volume.
        A dictionary gives each of a model's sequences by name.
        """
        parsed = PredictOptions.parse(options)
        self._check_name(parsed)

        def classify(inputs: Iterator[_Input]) -> Iterator[Predicted]:
            while batch := list(islice(inputs, batch_size(self.preprocessing.shape))):
                single = [sample for sample, _, volume in batch if sample and not volume]
                results = iter(self._classifier.predict(single) if single else ())
                for sample, _, volume in batch:
                    predicted = Predicted.model_construct(**dict(volume.result if volume else next(results)))
                    predicted.input = sample.values if sample and parsed.include else None
                    yield predicted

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

        def explain_all(inputs: Iterator[_Input]) -> Iterator[Explanation]:
            # All are read first, so that a bad last image does not waste the work on the others.
            for sample, original, volume in list(inputs):
                assert sample
                assert original
                result = explain(
                    self._network, sample, for_key_frame(plan, volume.result) if volume else plan, progress
                )
                yield Explanation.of(volume.around(result) if volume else result, original, self.preprocessing, plan)

        return self._each(image, parsed, explain_all, progress)

    @property
    def encoder(self) -> "nn.Module":
        """The model's input [N, C, H, W] to the latent means, or to a plain classifier's features or scores."""
        assert self._modules.encoder
        return self._modules.encoder

    @property
    def head(self) -> "nn.Module":
        """The encoder's output to logits."""
        assert self._modules.head
        return self._modules.head

    @property
    def references(self) -> "Tensor":
        """[R, C, H, W]: the inputs that expected gradients starts from."""
        assert self._modules.references is not None
        return self._modules.references

    @cached_property
    def _modules(self) -> "Network":
        """The caller's own copy, on the CPU: hooking or changing it leaves `explain` alone."""
        import torch

        from whyserve.model.loading import load_modules

        return load_modules(self._bundle, torch.device("cpu"))

    @cached_property
    def _network(self) -> "Network":
        from whyserve.model.loading import load_network

        network = load_network(self._bundle, self._settings.device)
        self._classifier = network.classifier or self._classifier  # One copy of the weights serves both verbs.
        return network

    def _check_name(self, options: PredictOptions | ExplainOptions) -> None:
        name, _, prefix = (self.name if options.model is None else options.model).partition("@")
        if name != self.name or not self.version.startswith(prefix):
            raise UnknownModelError(
                f"This model is {self.name}@{self.version}, not {quoted(options.model)}. Load the other one."
            )

    def _each(
        self,
        given: Any,
        options: PredictOptions | ExplainOptions,
        work: Callable[[Iterator[_Input]], Iterator[Result]],
        progress: Progress = silent,
    ) -> Result | Batch[Result]:
        several, files = _is_batch(given := _plain(given), len(self.preprocessing.size)), []
        normal_label(options, self._bundle.manifest)  # A wrong one is refused, whatever the images are.
        how_to_read = read_options(options, self.preprocessing, self._settings)

        def decoded() -> Iterator[_Input]:
            for number, image in enumerate(map(_plain, given) if several else [given]):
                files.append(file := os.fspath(image) if isinstance(image, str | os.PathLike) else None)
                try:
                    found = self._read(_source(image), options, how_to_read, progress)
                except WhyserveError as error:
                    if several:
                        error.args = (f"Image {number} of the batch{f' ({file})' if file else ''}: {error}",)
                    raise
                yield found

        results = list(work(decoded()))
        return Batch(results, files) if several else results[0]

    def _read(
        self, source: Any, options: PredictOptions | ExplainOptions, how_to_read: ReadOptions, progress: Progress
    ) -> _Input:
        scan, steps, assessment = read_scan(source, how_to_read), self.preprocessing, None
        if isinstance(scan, Frame):
            frame: Frame | None = scan
        else:
            normal = normal_label(options, manifest := self._bundle.manifest)
            with ThreadPoolExecutor(1) as thread:
                predict = self._classifier.predict
                assessment = assess(scan, manifest, lambda samples: thread.submit(predict, samples), normal, progress)
            frame = assessment.key_frame(scan, options)
        if frame is None:
            return _Input(None, None, assessment)
        original = Original.of(frame, steps, how_to_read) if isinstance(options, ExplainOptions) else None
        return _Input(steps(frame, how_to_read), original, assessment)


def _plain(image: Any) -> Any:
    """A PyTorch tensor as an array, without importing PyTorch; anything else as it is."""
    if not hasattr(image, "detach"):
        return image
    tensor = image.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()


def _source(image: Any) -> Any:
    """What the readers take."""
    if isinstance(image, Mapping):
        return {name: _source(_plain(each)) for name, each in image.items()}
    if isinstance(image, str | os.PathLike):
        return files_at(Path(image))
    return bytes(image) if isinstance(image, bytearray) else image


def _is_batch(images: Any, dimensions: int) -> bool:
    """An array with axes for images, channels and space; or any collection of images."""
    if isinstance(images, np.ndarray):
        return images.ndim == dimensions + 2 or (images.ndim == 1 and images.dtype.kind in "OU")
    return isinstance(images, Iterable) and not isinstance(images, str | bytes | bytearray | Mapping | Image)
