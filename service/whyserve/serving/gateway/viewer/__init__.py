"""The viewer: a page of plain JavaScript modules at /. The routes under /viewer are its own, and not public."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from whyserve.serving.gateway import previews
from whyserve.serving.gateway.rest.access import data_plane
from whyserve.serving.gateway.rest.parsing import open_upload

_FOLDER = Path(__file__).parent
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".png": "image/png", ".jpg": "image/jpeg"}
_HEADERS = {
    # The browser itself then refuses any request to a third party, and any script in the page's text.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def add_routes(app: FastAPI) -> None:
    for path in sorted(_FOLDER.iterdir()):
        if path.suffix in _TYPES:
            route = "/" if path.name == "index.html" else f"/viewer/{path.name}"
            app.get(route, include_in_schema=False)(_constant(path.read_bytes(), _TYPES[path.suffix]))
    app.post("/viewer/preview", include_in_schema=False)(_preview)
    app.post("/viewer/suggestions", include_in_schema=False)(_suggest)


def _constant(content: bytes, media_type: str) -> Callable[[], Awaitable[Response]]:
    async def serve() -> Response:
        return Response(content, media_type=media_type, headers=_HEADERS)

    return serve


async def _preview(request: Request) -> Response:
    """A browser reads neither DICOM nor TIFF."""
    plane, (connection, upload) = data_plane(request), open_upload(request)
    content = await connection.while_open(plane.preview(upload))
    return Response(content, media_type=previews.MEDIA_TYPE, headers={"Cache-Control": "no-store"})


async def _suggest(request: Request) -> Response:
    plane, (connection, upload) = data_plane(request), open_upload(request)
    return JSONResponse(await connection.while_open(plane.suggest(upload)), headers={"Cache-Control": "no-store"})
