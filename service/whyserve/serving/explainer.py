"""The explainer runner: PyTorch and Captum, one explanation at a time.

The gateway imports this module to declare its dependency, so PyTorch is imported only inside functions.
"""

from functools import partial

import bentoml
from fastapi import Request, Response

from whyserve.bundle.shelf import open_all
from whyserve.imaging.prepare import Scan
from whyserve.plan import Plan, resolve
from whyserve.progress import Progress
from whyserve.schema.options import ExplainOptions
from whyserve.serving import predictor, wire
from whyserve.serving.lane import Lane
from whyserve.serving.lifecycle import end_with_supervisors, preflight, service_options
from whyserve.serving.web import Observed, json_response, new_app, read_body, while_connected
from whyserve.settings import read_settings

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
        from whyserve.explain.engine import import_methods
        from whyserve.explain.workbench import Workbench
        from whyserve.inference import Classifier

        end_with_supervisors()
        import_methods()
        settings = read_settings()
        self.bundles = open_all(settings)
        self.benches = {
            name: Workbench(Classifier(bundle, settings.device), settings.device)
            for name, bundle in self.bundles.items()
        }
        self.lane = Lane(settings.explain_queue)

    def explain(self, scan: Scan, plan: Plan, progress: Progress) -> str:
        from whyserve.explain.engine import explain

        return explain(self.benches[plan.model], scan, plan, progress).model_dump_json()


@app.post("/run")
async def run(request: Request) -> Response:
    explainer = bentoml.get_current_service()
    name, scan, options = wire.unpack(await read_body(request, wire.LARGEST_JOB), explainer.bundles)
    plan = resolve(ExplainOptions.parse(options), explainer.bundles[name].manifest)
    return json_response(await while_connected(request, explainer.lane.run(partial(explainer.explain, scan, plan))))
