"""The gateway's work for /explain, in each form of the answer."""

from contextlib import aclosing
from functools import partial

from fastapi import Request, Response

from whyserve.cost import check_cost
from whyserve.forms import Drawings, as_npz, check_capture, with_figure_defaults
from whyserve.plan import offers, resolve
from whyserve.schema.options import ExplainOptions
from whyserve.schema.results import ExplainResult
from whyserve.schema.stream import checked
from whyserve.serving import metrics, wire
from whyserve.serving.lines import Lines, last, stream
from whyserve.serving.negotiation import DICOM, JSON, NDJSON, NPZ, PNG, choose_form
from whyserve.serving.observing import exchange
from whyserve.serving.submission import Front, Submission
from whyserve.serving.web import while_connected


async def answer(front: Front, request: Request) -> Response:
    form = choose_form(",".join(request.headers.getlist("accept")))
    if form == NDJSON:
        lines = _streamed(front, request)
        await anext(lines)  # reads the body, which must come before anyone listens for a disconnect
        return await stream(request, lines)
    async with front.explain_desk.admit(request) as body:
        content = await while_connected(request.receive, _whole(front, request, body, form))
    return Response(content, media_type=form, headers={"Vary": "Accept"})


async def _streamed(front: Front, request: Request) -> Lines:
    async with front.explain_desk.admit(request) as body:
        yield b""
        _, job = await _checked_job(front, request, body, NDJSON)
        async with aclosing(front.explainer.run(job)) as lines:
            async for line in lines:
                yield checked(line)


async def _whole(front: Front, request: Request, body: bytes, form: str) -> bytes:
    submission, job = await _checked_job(front, request, body, form)
    with metrics.timed("gateway", "explainer"):
        line = checked(await last(front.explainer.run(job)))
    return (
        line if form == JSON else await front.explain_desk.compute("render", partial(_render, line, submission, form))
    )


async def _checked_job(
    front: Front, request: Request, body: bytes, form: str
) -> tuple[Submission[ExplainOptions], bytes]:
    """Whatever can be refused is refused now, not after a wait in the explainer's queue."""
    request_id = exchange.get().ids[0]

    def make() -> tuple[Submission[ExplainOptions], bytes]:
        submission = front.read(request, body, ExplainOptions)
        manifest, options = submission.bundle.manifest, submission.options
        if form == PNG:
            options = with_figure_defaults(options, offers(manifest))
        plan = resolve(options, manifest)
        check_cost(plan, manifest.input.size, front.settings.max_passes)
        scan = submission.scan()
        if form == DICOM:
            check_capture(plan, scan.geometry.original)
        return submission, wire.pack(request_id, submission.bundle, scan, options)

    return await front.explain_desk.compute("decode", make)


def _render(line: bytes, submission: Submission[ExplainOptions], form: str) -> bytes:
    result = ExplainResult.model_validate_json(line)
    if form == NPZ:
        return as_npz(result)
    # Decoded a second time: the pixels of every waiting request would not fit the limit that their files do.
    drawings = Drawings(result, submission.picture(), submission.bundle.manifest.input.background)
    return drawings.report() if form == PNG else drawings.capture(submission.image)
