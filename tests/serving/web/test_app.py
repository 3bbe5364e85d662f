import asyncio
import json

import httpx

from whyserve.core.errors import BusyError
from whyserve.serving.observability.logs import JsonFormatter
from whyserve.serving.web.app import new_app
from whyserve.serving.web.middleware import Observed


def answer_to(error):
    app = new_app()

    @app.get("/fail")
    async def fail():
        raise error

    async def ask():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(Observed(app, "gateway"))) as client:
            return await client.get("http://localhost/fail")

    return asyncio.run(ask())


def test_a_fault_is_logged_and_answered_without_its_message(caplog):
    response = answer_to(KeyError("Jane Doe"))
    assert (response.status_code, response.json()["code"]) == (500, "internal_error")
    (line,) = (JsonFormatter("gateway").format(record) for record in caplog.records if record.exc_info)
    logged = json.loads(line)
    assert (logged["error"], logged["request_id"]) == ("KeyError", response.headers["x-request-id"])
    assert "in fail" in logged["stack"]
    assert "Jane" not in line + response.text


def test_a_full_queue_says_when_to_retry():
    response = answer_to(BusyError("full"))
    assert (response.status_code, response.headers["retry-after"]) == (429, "1")
