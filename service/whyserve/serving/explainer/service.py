"""The explainer's BentoML service.

The gateway imports this module to declare its dependency, so PyTorch is imported only inside functions.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import bentoml

from whyserve.bundle.registry import open_all
from whyserve.explain.backends import load_backend
from whyserve.imaging.prepare import Scan
from whyserve.planning.cost import check_cost
from whyserve.planning.resolve import resolve
from whyserve.schema.names import split_setting
from whyserve.schema.options import ExplainOptions
from whyserve.schema.plan import Plan
from whyserve.schema.progress import Progress
from whyserve.serving.explainer.job_queue import JobQueue
from whyserve.serving.lifecycle import preflight, service_options, start_worker
from whyserve.serving.observability import metrics
from whyserve.serving.runner import announce, check_runtime_on_gpu, runner_app
from whyserve.serving.transport.lines import Lines
from whyserve.serving.transport.wire import Job


def check_gpu() -> None:
    from whyserve.nets.device import torch_device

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
        self.bundles = open_all(self.settings)
        # The libraries keep their thread pools and caches per thread, so the queue's own does the warming up.
        thread = ThreadPoolExecutor(1)
        thread.submit(self._load).result()
        self.queue = JobQueue(self.settings.explain_queue, thread)
        announce("explainer", self.bundles, next(iter(self.backends.values())).device.type)

    def _load(self) -> None:
        from whyserve.inference.classifier import Classifier
        from whyserve.serving.explainer.warm_up import warm_up

        device = self.settings.device
        self.backends = {name: load_backend(Classifier(each, device), device) for name, each in self.bundles.items()}
        for backend in self.backends.values():
            warm_up(backend)

    def answers(self, jobs: list[Job]) -> Lines:
        """Lines of progress, then the result. A call carries one explanation."""
        job = jobs[0]
        job.check(self.bundles)
        plan = resolve(ExplainOptions.parse(job.options), self.bundles[job.model].manifest)
        check_cost(plan, job.input.size, self.settings.max_passes)
        return self.queue.run(partial(self._explain, job.scan, plan))

    def _explain(self, scan: Scan, plan: Plan, progress: Progress) -> bytes:
        from whyserve.explain.engine import explain

        result = explain(self.backends[plan.model], scan, plan, progress)
        metrics.count_prediction("explainer", result)
        for stage, seconds in result.provenance.timings.items():
            metrics.STAGES.labels("explainer", split_setting(stage)[0]).observe(seconds)
        with metrics.timed("explainer", "encode"):
            return result.model_dump_json().encode()
