"""The explainer runner: PyTorch and Captum, one explanation at a time.

The gateway imports this module to declare its dependency, so PyTorch is imported only inside functions.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import bentoml
from fastapi import Request, Response

from whyserve.bundle.shelf import open_all
from whyserve.cost import check_cost
from whyserve.imaging.prepare import Scan
from whyserve.plan import Plan, resolve
from whyserve.progress import Progress
from whyserve.schema.methods import split_setting
from whyserve.schema.options import ExplainOptions
from whyserve.serving import gpu, metrics, predictor, wire
from whyserve.serving.lane import Lane
from whyserve.serving.lifecycle import preflight, service_options, start_worker
from whyserve.serving.lines import stream
from whyserve.serving.observing import Observed
from whyserve.serving.web import new_app

app = new_app(openapi_url=None)


def check_gpu() -> None:
    from whyserve.nets.device import torch_device

    torch_device("cuda")
    predictor.check_gpu()


@bentoml.service(**service_options())
@bentoml.asgi_app(Observed(app, "explainer"))
class Explainer:
    @bentoml.on_deployment
    @staticmethod
    def check() -> None:
        preflight(check_gpu)

    def __init__(self) -> None:
        self.settings = start_worker("explainer")
        self.bundles = open_all(self.settings)
        # The libraries keep their thread pools and caches per thread, so the lane's own does the warming up.
        thread = ThreadPoolExecutor(1)
        thread.submit(self._load).result()
        self.lane = Lane(self.settings.explain_queue, thread)
        device = next(iter(self.benches.values())).device.type
        metrics.announce("explainer", self.bundles, device)
        if device == "cuda":
            gpu.watch_memory("explainer")

    def _load(self) -> None:
        from whyserve.explain.engine import warm_up
        from whyserve.explain.workbench import Workbench
        from whyserve.inference import Classifier

        device = self.settings.device
        self.benches = {name: Workbench(Classifier(bundle, device), device) for name, bundle in self.bundles.items()}
        for bench in self.benches.values():
            warm_up(bench)

    def explain(self, scan: Scan, plan: Plan, progress: Progress) -> bytes:
        from whyserve.explain.engine import explain

        result = explain(self.benches[plan.model], scan, plan, progress)
        metrics.count_prediction("explainer", result)
        for stage, seconds in result.provenance.timings.items():
            metrics.STAGES.labels("explainer", split_setting(stage)[0]).observe(seconds)
        with metrics.timed("explainer", "encode"):
            return result.model_dump_json().encode()


@app.post("/run")
async def run(request: Request) -> Response:
    explainer = bentoml.get_current_service()
    job = (await wire.read_jobs(request))[0]
    job.check(explainer.bundles)
    plan = resolve(ExplainOptions.parse(job.options), explainer.bundles[job.model].manifest)
    check_cost(plan, job.input.size, explainer.settings.max_passes)
    return await stream(request, explainer.lane.run(partial(explainer.explain, job.scan, plan)))
