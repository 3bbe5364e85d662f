"""The Python interface: `whyserve.load`."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from whyserve.api.results import Explanation, Failure, Predicted
from whyserve.api.verbs import Sources, Verbs, attempted
from whyserve.core.options import ExplainOptions, PredictOptions
from whyserve.core.settings import Settings, read_settings
from whyserve.core.types import Progress, silent
from whyserve.explain.description import ModelDescription, describe_model
from whyserve.explain.planning import for_key_frame, normal_label, read_options, resolve
from whyserve.images.readers.base import ReadOptions
from whyserve.images.sample import Sample
from whyserve.images.volumes.reading import read_scan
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


class _Input(NamedTuple):
    sample: Sample | None  # A volume has one only if the answer needs its pixels.
    original: Original | None  # if it is to be explained
    assessment: Assessment | None  # of a volume, whose key frame the others are


class Model(Verbs):
    """A verified bundle, from `whyserve.load`. Threads may share it. Predicting never imports PyTorch."""

    def __init__(self, bundle: Bundle, settings: Settings) -> None:
        self._bundle = bundle = bundle.in_memory()
        self._settings = settings
        self._classifier = Classifier(bundle, settings.device)
        self.name, self.version, self.labels = bundle.manifest.name, bundle.version, bundle.manifest.labels
        self.preprocessing = bundle.manifest.input

    def __repr__(self) -> str:
        return f"<whyserve.Model {self.name} {self.version}>"

    @property
    def description(self) -> ModelDescription:
        return describe_model(self._bundle)

    def _predictions(self, sources: Sources, options: PredictOptions) -> Iterator[Predicted | Failure]:
        inputs = self._inputs(sources, options, silent)
        while batch := list(islice(inputs, batch_size(self.preprocessing.shape))):
            single = [each.sample for each in batch if isinstance(each, _Input) and each.sample and not each.assessment]
            results = iter(self._classifier.predict(single) if single else ())
            for each in batch:
                if isinstance(each, Failure):
                    yield each
                    continue
                sample, _, volume = each
                predicted = Predicted.model_construct(**dict(volume.result if volume else next(results)))
                predicted.input = sample.values if sample and options.include else None
                yield predicted

    def _explanations(
        self, sources: Sources, options: ExplainOptions, progress: Progress
    ) -> Iterator[Explanation | Failure]:
        from whyserve.explain.engine import explain

        plan = resolve(options, self._bundle.manifest)
        for each in self._inputs(sources, options, progress):
            if isinstance(each, Failure):
                yield each
                continue
            sample, original, volume = each
            assert sample
            assert original
            result = explain(self._network, sample, for_key_frame(plan, volume.result) if volume else plan, progress)
            yield Explanation.of(volume.around(result) if volume else result, original, self.preprocessing, plan)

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

    def _inputs(
        self, sources: Sources, options: PredictOptions | ExplainOptions, progress: Progress
    ) -> Iterator[_Input | Failure]:
        normal_label(options, self._bundle.manifest)  # A wrong one is refused, whatever the images are.
        how_to_read = read_options(options, self.preprocessing, self._settings)
        return (attempted(self._read, each, options, how_to_read, progress) for each in sources)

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
