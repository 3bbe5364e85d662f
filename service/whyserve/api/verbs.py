"""`predict` and `explain`, as a model in this process and one on a server both offer them."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from whyserve.api.results import Batch, Explanation, Failure, Predicted, Result
from whyserve.core.errors import ABOUT_THE_IMAGE, MalformedInputError, UnknownModelError, quoted
from whyserve.core.options import ExplainOptions, PredictOptions
from whyserve.core.types import Progress, silent
from whyserve.explain.description import ModelDescription
from whyserve.images.preprocessing import Preprocessing
from whyserve.images.volumes.members import Series
from whyserve.images.volumes.reading import files_at

ImageSource = str | os.PathLike[str] | bytes | bytearray | Image | NDArray[Any] | Mapping[str, Any] | Series
Sources = Iterator[Callable[[], Any]]  # Each gives what the readers take, or raises an error about its image.
T = TypeVar("T")


class Verbs(ABC):
    name: str
    version: str  # a hash of the bundle's contents
    labels: tuple[str, ...]
    preprocessing: Preprocessing

    @property
    @abstractmethod
    def description(self) -> ModelDescription:
        """What GET /models/{name} says: the input, the latents, and what the model offers."""

    @overload
    def predict(self, image: ImageSource, **options: Any) -> Predicted: ...
    @overload
    def predict(self, image: Iterable[Any], **options: Any) -> Batch[Predicted]: ...
    def predict(self, image: Any, **options: Any) -> Predicted | Batch[Predicted]:
        """Classify a path, a file's bytes, a PIL image, an array or a tensor; or a batch of them.

        The options are those of /predict. A file of several frames, or a folder, is one volume.
        A dictionary gives each of a model's sequences by name. In a batch, a bad image gives a `Failure`.
        """
        parsed = PredictOptions.parse(options)
        return self._each(image, parsed, lambda sources: self._predictions(sources, parsed))

    @overload
    def explain(self, image: ImageSource, *, progress: Progress = silent, **options: Any) -> Explanation: ...
    @overload
    def explain(self, image: Iterable[Any], *, progress: Progress = silent, **options: Any) -> Batch[Explanation]: ...
    def explain(self, image: Any, *, progress: Progress = silent, **options: Any) -> Explanation | Batch[Explanation]:
        """Classify and explain an image or a batch. The options are those of /explain.

        `progress(stage, done, total)` is called between chunks of work, and may raise to stop it.
        """
        parsed = ExplainOptions.parse(options)
        return self._each(image, parsed, lambda sources: self._explanations(sources, parsed, progress))

    @abstractmethod
    def _predictions(self, sources: Sources, options: PredictOptions) -> Iterator[Predicted | Failure]: ...

    @abstractmethod
    def _explanations(
        self, sources: Sources, options: ExplainOptions, progress: Progress
    ) -> Iterator[Explanation | Failure]: ...

    def _each(
        self,
        given: Any,
        options: PredictOptions | ExplainOptions,
        work: Callable[[Sources], Iterator[Result | Failure]],
    ) -> Result | Batch[Result]:
        name, _, prefix = (self.name if options.model is None else options.model).partition("@")
        if name != self.name or not self.version.startswith(prefix):
            raise UnknownModelError(
                f"This model is {self.name}@{self.version}, not {quoted(options.model)}. Load the other one."
            )
        if not _is_batch(given := _plain(given), len(self.preprocessing.size)):
            (result,) = work(iter([lambda: _source(given)]))
            if isinstance(result, Failure):
                raise result.error
            return result
        files: list[str | None] = []

        def sources() -> Sources:
            for image in map(_plain, given):
                files.append(os.fspath(image) if isinstance(image, str | os.PathLike) else None)
                yield lambda image=image: _source(image, is_in_batch=True)  # type: ignore[misc]

        return Batch(list(work(sources())), files)


def attempted(work: Callable[..., T], source: Callable[[], Any], *arguments: Any) -> T | Failure:
    """The work on one image. An error that the next image would meet as well is raised."""
    try:
        return work(source(), *arguments)
    except ABOUT_THE_IMAGE as error:
        error.__context__ = None
        return Failure(error.with_traceback(None))  # The frames of a traceback would keep the file in memory.


def _plain(image: Any) -> Any:
    """A PyTorch tensor as an array, without importing PyTorch; anything else as it is."""
    if not hasattr(image, "detach"):
        return image
    tensor = image.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()


def _source(image: Any, is_in_batch: bool = False) -> Any:
    if isinstance(image, Mapping):
        return {name: _source(_plain(each), is_in_batch) for name, each in image.items()}
    if not isinstance(image, str | os.PathLike):
        return bytes(image) if isinstance(image, bytearray) else image
    try:
        return files_at(Path(image))
    except OSError as error:
        if is_in_batch:
            raise MalformedInputError(f"{error.strerror}.") from None
        raise


def _is_batch(images: Any, dimensions: int) -> bool:
    """An array with axes for images, channels and space; or any collection of images."""
    if isinstance(images, np.ndarray):
        return images.ndim == dimensions + 2 or (images.ndim == 1 and images.dtype.kind in "OU")
    return isinstance(images, Iterable) and not isinstance(images, str | bytes | bytearray | Mapping | Image | Series)
