"""How soon a caller sees a map: by the quick preset, and in a stream."""

import http.client
import io
import json
import time
from collections.abc import Iterator
from contextlib import closing
from urllib.parse import urlsplit

import numpy as np
from captum.attr import LayerAttribution, LayerGradCam
from PIL import Image

import whyserve
from loadtest.benchmarks.measuring import Row, in_turn, require, require_same, seconds
from loadtest.benchmarks.networks import SIZE
from loadtest.benchmarks.setup import Setup
from loadtest.servers import WHYSERVE, serving
from whyserve.core.types import Floats

_PAUSE_SECONDS = 0.05  # for the other side's threads to stop spinning


def rows(setup: Setup) -> Iterator[Row]:
    module, folder = setup.imported("ResNet-18")
    described, image = whyserve.load(folder).description, setup.originals[0].read_bytes()

    def by_captum() -> Floats:
        resized = Image.open(io.BytesIO(image)).resize(
            (SIZE, SIZE), Image.Resampling[str(described.input.resize).upper()]
        )
        x = setup.tensor(np.array(resized.convert("RGB"))).permute(2, 0, 1)[None].contiguous() / 255
        cam = LayerGradCam(lambda images: module(images).max(1).values, module.get_submodule("1.layer4"))
        found = cam.attribute(x.requires_grad_(), relu_attributions=True)
        return LayerAttribution.interpolate(found, (SIZE, SIZE), "bilinear")[0, 0].detach().cpu().numpy()

    with (
        serving([*WHYSERVE, "--model=retina", f"--model={folder}"], setup.out / "whyserve.log") as server,
        closing(http.client.HTTPConnection(urlsplit(server.url).netloc)) as connection,
    ):

        def ask(query: str, accept: str = "application/json") -> http.client.HTTPResponse:
            connection.request("POST", f"/explain?{query}", image, {"Accept": accept})
            return connection.getresponse()

        def pause() -> None:
            time.sleep(_PAUSE_SECONDS)

        (theirs, expected), _, (ours, body), _ = in_turn(
            10 * setup.rounds, by_captum, pause, lambda: ask(f"model={described.name}&preset=quick").read(), pause
        )
        require_same(whyserve.ExplainResult.model_validate_json(body).attributions[0].values, expected, "Grad-CAM maps")
        yield Row("`preset=quick` over HTTP, ResNet-18", seconds(theirs), seconds(ours), theirs / ours)
        for title, name in (("`retina`", "retina"), ("ResNet-18", described.name)):
            ask(f"model={name}&methods=smoothgrad&fusion=none&include=none").read()
            started = time.perf_counter()
            lines = [
                (time.perf_counter() - started, line)
                for line in ask(f"model={name}&preset=full&stream=maps", "application/x-ndjson")
            ]
            (first, line), (whole, last) = (
                next(each for each in lines if each[1].startswith(b'{"attribution"')),
                lines[-1],
            )
            early = json.loads(line)["attribution"]
            require(
                early["values"] in [each["values"] for each in json.loads(last)["attributions"]],
                "a streamed map is not the result's",
            )
            work = f"The whole of `preset=full`, and its first streamed map, {title}"
            yield Row(work, seconds(whole), seconds(first), whole / first, f"It is {early['method']}")
