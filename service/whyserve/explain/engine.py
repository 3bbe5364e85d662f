"""One explanation from start to end. HTTP, the command line and Python all come through here."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib import metadata
from typing import Any

import numpy as np
import onnxruntime

from whyserve._version import __version__
from whyserve.core.plan import Output, Plan
from whyserve.core.results import (
    Attribution,
    Concepts,
    ExplainResult,
    Provenance,
    ResultWarning,
    Scores,
    SequenceShares,
    Traversal,
)
from whyserve.core.types import PATHS, Floats, PixelPath, Progress, silent
from whyserve.explain.concepts import explain_by_concepts
from whyserve.explain.explicand import Explicand, Maps, random_stream
from whyserve.explain.faithfulness import ArrayLibrary, Scorer
from whyserve.explain.fusion import FUSIONS
from whyserve.explain.fusion.spec import FusionContext, gather
from whyserve.explain.methods import find_method, method_passes
from whyserve.explain.sequences import is_exact, shapley_values
from whyserve.explain.traversals import traversals
from whyserve.images.sample import Sample
from whyserve.model.nets.device import is_out_of_memory
from whyserve.model.network import Network, Outputs

Publish = Callable[[ExplainResult | Attribution], None]


def explain(
    network: Network, sample: Sample, plan: Plan, progress: Progress = silent, publish: Publish | None = None
) -> ExplainResult:
    """Everything that the plan asks for. Where the GPU's memory runs out, it starts again in smaller chunks.

    `publish` gets the result as it stands before any map, and then each map that it will hold, cheapest first.
    """
    while True:
        try:
            return _Explanation(network, sample, plan, progress, publish).result()
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        # Outside the handler, whose traceback holds the tensors that are to be freed.
        network = network.with_smaller_chunks()


def _attribute(name: str, explicand: Explicand, plan: Plan) -> Maps:
    method, setting = find_method(name)
    return method.attribute(explicand, plan) if setting is None else method.attribute(explicand, plan, setting)


class _Explanation:
    def __init__(
        self, network: Network, sample: Sample, plan: Plan, progress: Progress, publish: Publish | None
    ) -> None:
        assert network.classifier
        self.started = time.perf_counter()
        self.progress, self.publish = progress, publish
        self.manifest, self.device = network.classifier.bundle.manifest, network.classifier.device
        self.predicted, self.network = network.for_sample(sample)
        self.image, self.spacing = sample.values, sample.geometry.spacing
        self.sequences: SequenceShares | None = None
        self.predicted.input = sample.values if "input" in plan.include else None
        self.label = self.predicted.prediction.leading if plan.target is None else plan.target
        self.target = self.manifest.labels.index(self.label)
        self.plan = plan.model_copy(update={"target": self.label})
        self.warnings = [*self.predicted.warnings, *plan.warnings]
        self.timings: dict[str, float] = defaultdict(float)
        self.engines: dict[str, set[str]] = defaultdict(set, prediction=set(self.network.engines))

    def result(self) -> ExplainResult:
        plan, concepts = self.plan, self._concepts()
        self.sequences = self._sequences() if plan.sequences else None
        if self.publish:
            self.publish(self._assembled(concepts, []))
        shown = plan.shown
        work, cost = plan.pixel_work(), method_passes(plan, self.image.shape[1:], self.spacing)
        maps: dict[str, dict[Output, Attribution]] = {}
        for name in sorted(work, key=lambda name: (not _shares_pass(name), name not in shown, cost[name])):
            if not _shares_pass(name):
                self.network.kept.clear()
            maps[name] = self._pixel_maps(name, work[name])
            self._published(maps[name].values() if name in shown else ())
        self.network.kept.clear()
        attributions = [found for name in shown for found in maps.get(name, {}).values()]
        if blank := [found.method for found in attributions if found.latent is None and not found.values.any()]:
            message = f"These maps show no evidence for the target, and are blank: {', '.join(blank)}."
            self.warnings.append(ResultWarning(code="constant_map", message=message))
        if "latent_to_prediction" in plan.paths:
            names = (name for name in plan.methods if not find_method(name)[0].pixels_only)
            attributions += self._published(map(self._latent_map, names))
        for output in plan.outputs(plan.fuse_paths):
            attributions += self._published(
                self._fuse(output, {name: maps[name][output].values for name in plan.sources})
            )
        attributions.sort(key=lambda found: PATHS.index(found.path))
        main = _main(attributions, plan)
        random_scores = self._score(attributions, main) if main is not None and "scores" in plan.include else None
        swept = self._traversals() if "traversals" in plan.include else None
        return self._assembled(concepts, attributions, main, random_scores, swept)

    def _published(self, maps: Iterable[Attribution]) -> list[Attribution]:
        done = []
        for found in maps:
            done.append(found)
            if self.publish:
                self.publish(found)
        return done

    def _assembled(
        self,
        concepts: Concepts | None,
        attributions: list[Attribution],
        main: int | None = None,
        random_scores: Scores | None = None,
        swept: list[Traversal] | None = None,
    ) -> ExplainResult:
        timings = {**self.timings, "total": time.perf_counter() - self.started}
        provenance = Provenance(
            options=self.plan.model_dump(exclude={"baseline", "warnings", "sequences", "head_shape", "head_cost"}),
            versions=_versions(),
            device=self.device,
            engines={stage: sorted(names) for stage, names in self.engines.items() if names},
            timings={stage: round(seconds, 4) for stage, seconds in timings.items()},
        )
        return ExplainResult(
            **{**dict(self.predicted), "warnings": self.warnings},
            target=self.label,
            concepts=concepts,
            sequences=self.sequences,
            attributions=attributions,
            main=main,
            random_scores=random_scores,
            traversals=swept,
            provenance=provenance,
        )

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        """Notes how long the block takes, and which engines run in it."""
        started = time.perf_counter()
        self.network.engines.clear()
        yield
        self.timings[name] += time.perf_counter() - started
        self.engines[name] |= self.network.engines

    def _concepts(self) -> Concepts | None:
        if not (self.plan.concepts and (described := self.manifest.concepts)):
            return None
        if described.is_poor:
            self.warnings.append(ResultWarning(code="poor_concepts", message=described.verdict()))
        with self._stage("concepts"):
            logits = np.array(self.predicted.prediction.logits)
            report = partial(self.progress if self.plan.concepts_on_pixels else silent, "concepts")
            return explain_by_concepts(self.network, described, self.image, logits, self.target, self.plan, report)

    def _sequences(self) -> SequenceShares:
        plan, followed = self.plan, Outputs([self.target], [], self.plan.output == "probability")

        def output(images: Floats) -> Floats:
            self.progress("sequences", 0, 1)
            return self.network.forward(images, followed)[:, 0]

        with self._stage("sequences"):
            rng = random_stream(plan.seed, "sequences")
            base_value, values = shapley_values(output, self.image, self.network.chunk, rng)
        self.progress("sequences", 1, 1)
        contributions = dict(zip(self.manifest.input.sequences, values.tolist(), strict=True))
        return SequenceShares(base_value=base_value, contributions=contributions, is_exact=is_exact(plan.sequences))

    def _pixel_maps(self, name: str, outputs: list[Output]) -> dict[Output, Attribution]:
        classes, latents = [self.target] * (None in outputs), [each for each in outputs if each is not None]
        with self._stage(name):
            followed, baseline = (
                Outputs(classes, latents, self.plan.output == "probability"),
                np.full_like(self.image, self.plan.baseline),
            )
            report, value_range = partial(self.progress, name), self.manifest.input.range
            explicand = Explicand(self.image, baseline, self.network, followed, report, value_range, self.spacing)
            maps = _attribute(name, explicand, self.plan)
            errors = _completeness_errors(maps, explicand)
        return {
            output: Attribution(
                path=_pixel_path(output),
                method=name,
                latent=output,
                values=maps.values[row],
                parameters=maps.parameters,
                base_values=None if maps.base_values is None else [float(maps.base_values[row])],
                completeness_error=None if errors is None else float(errors[row]),
                standard_error=None if maps.standard_errors is None else float(maps.standard_errors[row]),
            )
            for row, output in enumerate(outputs)
        }

    def _latent_map(self, name: str) -> Attribution:
        with self._stage("latent_to_prediction"):
            z = np.array(self.predicted.prediction.latent, np.float32)
            head, classes = self.network.head_alone(), list(range(len(self.manifest.labels)))
            assert head.references is not None
            followed = Outputs(classes, [], self.plan.output == "probability")
            # Pooled latents are 0 for the average training image, which the blurred references are far from.
            baseline = np.zeros_like(z) if self.manifest.patch_shares else head.references.mean(0).cpu().numpy()
            explicand = Explicand(z, baseline, head, followed, partial(self.progress, "latent_to_prediction"))
            maps = _attribute(name, explicand, self.plan)
            errors = _completeness_errors(maps, explicand)
        return Attribution(
            path="latent_to_prediction",
            method=name,
            values=maps.values,
            parameters=maps.parameters,
            base_values=None if maps.base_values is None else maps.base_values.tolist(),
            completeness_error=None if errors is None else float(errors.max()),
            standard_error=None if maps.standard_errors is None else float(np.sqrt(np.mean(maps.standard_errors**2))),
        )

    def _fuse(self, output: Output, maps: dict[str, Floats]) -> Iterator[Attribution]:
        if (sources := gather(maps)).dropped:
            where = "the prediction" if output is None else f"latent {output}"
            outcome = "they are left out of the fusion" if sources.names else "the fused map is blank"
            message = f"For {where}, these sources are flat or nowhere positive, so {outcome}: "
            self.warnings.append(ResultWarning(code="constant_map", message=message + ", ".join(sources.dropped) + "."))
        for name in self.plan.fusion:
            report = partial(self.progress, name, 0, 1)
            report()
            with self._stage(name):
                sources = gather({source: maps[source] for source in self.plan.sources_of(name)})
                merit = self._scorer(output, report).merit
                fused = FUSIONS[name].fuse(sources, FusionContext(merit, self.plan.rbm_solver, self.plan.seed, report))
            self.progress(name, 1, 1)
            yield Attribution(
                path=_pixel_path(output),
                method=name,
                latent=output,
                values=fused.values,
                parameters=fused.parameters,
                weights=fused.weights,
            )

    def _scorer(self, output: Output, report: Callable[[], None]) -> Scorer:
        """Follows the target's probability or value, or a latent's value."""
        network, followed = self.network, Outputs([self.target], [], True) if output is None else Outputs([], [output])

        prediction = self.predicted.prediction
        known = prediction.scores[self.label] if output is None else prediction.latent[output]

        def follow(images: Any) -> Floats:
            report()
            return network.forward(images, followed)[:, 0]

        arrays, is_quantity = (
            ArrayLibrary(network.place, network.where),
            output is None and bool(self.predicted.prediction.values),
        )
        return Scorer(
            follow, self.image, network.chunk, None, arrays, self.spacing, is_quantity, self.plan.score_steps, known
        )

    def _score(self, attributions: list[Attribution], main: int) -> Scores:
        """Score the image_to_prediction maps in place, and return a random map's scores."""
        offered = [attributions[main]] if self.plan.scores_main_only else attributions
        scored = [found for found in offered if found.path == "image_to_prediction"]
        done = 0
        with self._stage("scores"):
            scorer = self._scorer(None, lambda: self.progress("scores", done, len(scored) + 1))
            random_scores = scorer.random_scores(random_stream(self.plan.seed, "random map"))
            for found in scored:
                done += 1
                # A flat map ranks its pixels at random, so any lead over the random map would be luck.
                found.scores = scorer.scores(found.values) if np.ptp(found.values) else random_scores
        self.progress("scores", done + 1, done + 1)
        if poor := [found.method for found in scored if found.scores and not found.scores.beats(random_scores)]:
            message = f"On this image, these maps are no more faithful than a random one: {', '.join(poor)}."
            self.warnings.append(ResultWarning(code="no_better_than_random", message=message))
        return random_scores

    def _traversals(self) -> list[Traversal]:
        with self._stage("traversals"):
            return traversals(
                self.network, self.manifest.latents, self.image, self.plan, partial(self.progress, "traversals")
            )


def _shares_pass(name: str) -> bool:
    """Such methods run first, so that the activations that they share are freed before any other needs the room."""
    return find_method(name)[0].one_gradient


def _main(attributions: list[Attribution], plan: Plan) -> int | None:
    """The map that the plan names, else its first fusion, else its first method. A blank one gives way to any other."""
    order = [plan.main, *plan.fusion, *plan.methods]
    ranked = [
        (not found.values.any(), order.index(found.method), at)
        for at, found in enumerate(attributions)
        if found.path == "image_to_prediction" and found.method in (*plan.fusion, *plan.methods)
    ]
    return min(ranked)[-1] if ranked else None


def _pixel_path(output: Output) -> PixelPath:
    return "image_to_prediction" if output is None else "image_to_latent"


def _completeness_errors(maps: Maps, explicand: Explicand) -> Floats | None:
    """[K]: how far each map is from adding up to its output minus its base value."""
    if maps.base_values is None:
        return None
    totals = maps.values.reshape(len(maps.values), -1).sum(1, dtype=np.float64)
    return np.abs(maps.base_values + totals - explicand.at(explicand.x))


@cache
def _versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("torch", "captum", "numpy", "scikit-learn")}
    return {"whyserve": __version__, "onnxruntime": onnxruntime.__version__, **libraries}
