"""The explainer's BentoML service.

The gateway imports this module to declare its dependency, so PyTorch is imported only inside functions.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import bentoml

from whyserve.core.errors import MalformedInputError
from whyserve.core.plan import Plan
from whyserve.core.stream import part_line
from whyserve.core.types import Progress, split_setting
from whyserve.explain.cost import check_cost
from whyserve.images.sample import Sample
from whyserve.model.bundle.reading import Bundle
from whyserve.model.bundle.registry import Registry
from whyserve.serving.explainer.job_queue import JobQueue
from whyserve.serving.lifecycle import preflight, service_options, start_worker
from whyserve.serving.observability import metrics
from whyserve.serving.runner import announce, check_runtime_on_gpu, runner_app
from whyserve.serving.transport.lines import Lines
from whyserve.serving.transport.wire import Job

if TYPE_CHECKING:
    from whyserve.model.network import Network
    from whyserve.serving.explainer.durations import DurationEstimator

_QUICK_PASSES = 3  # what preset=quick costs


class _Loaded(NamedTuple):
    network: "Network"
    durations: "DurationEstimator"


def check_gpu() -> None:
    from whyserve.model.nets.device import torch_device

    torch_device("cuda")
    check_runtime_on_gpu()


@bentoml.service(**service_options())
@bentoml.asgi_app(runner_app("explainer"))
class Explainer:
    @bentoml.on_deployment
    @staticmethod
    def check() -> None:
        preflight(check_gpu)

    def __init__(self) -> None:
        self.settings = start_worker("explainer")
        # The libraries keep their thread pools and caches per thread, so the queue's own does the first warming up.
        thread = ThreadPoolExecutor(1)
        self.registry = thread.submit(Registry, self.settings, self._load).result()
        self.queue = JobQueue(self.settings.explain_queue, thread)
        self.quick_queue = JobQueue(self.settings.predict_queue)  # with a thread of its own, beside the other
        device = next(iter(self.registry.loaded.values())).loaded.network.device.type
        self.reloader = announce("explainer", self.registry, device)

    @bentoml.on_startup
    async def watch(self) -> None:
        self.reloader.start(self.settings.reload_seconds)

    def _load(self, bundle: Bundle) -> _Loaded:
        from whyserve.model.loading import load_network
        from whyserve.serving.explainer.durations import DurationEstimator
        from whyserve.serving.explainer.warm_up import warm_up

        warm_up(network := load_network(bundle, self.settings.device), bundle.manifest)
        return _Loaded(network, DurationEstimator(network, bundle.manifest.input.shape))

    def answers(self, jobs: list[Job]) -> Lines:
        """Lines of progress, then the result. A call carries one explanation."""
        job = jobs[0]
        model = job.model_in(self.registry).loaded
        if (plan := job.header.plan) is None:
            raise MalformedInputError("This is the explainer, and that job has no plan. Send images to the gateway.")
        cost = check_cost(plan, job.sample.values.shape[1:], self.settings.max_passes, job.sample.geometry.spacing)
        queue = self.quick_queue if cost <= _QUICK_PASSES else self.queue
        work = partial(_explain, model, job.sample, plan, cost, job.header.sends_maps)
        return queue.run(work, job.header.caller, model.durations.estimate(cost))


def _explain(
    model: _Loaded,
    sample: Sample,
    plan: Plan,
    cost: int,
    in_parts: bool,
    progress: Progress,
    send: Callable[[bytes], None],
) -> bytes:
    from whyserve.explain.engine import explain

    result = explain(model.network, sample, plan, progress, (lambda part: send(part_line(part))) if in_parts else None)
    model.durations.learn(cost, result.provenance.timings["total"])
    metrics.count_prediction("explainer", result)
    for stage, seconds in result.provenance.timings.items():
        metrics.STAGES.labels("explainer", split_setting(stage)[0]).observe(seconds)
    with metrics.timed("explainer", "encode"):
        return result.model_dump_json().encode()
