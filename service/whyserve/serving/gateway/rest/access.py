"""Who may call the gateway: bearer keys, and other origins' pages."""

import hashlib
import hmac

import bentoml
from fastapi import Request
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from whyserve.core.errors import UnauthorisedError
from whyserve.core.settings import Settings
from whyserve.serving.gateway.dataplane import DataPlane


def data_plane(request: Request) -> DataPlane:
    """The only way to the models, so that no route can forget the key."""
    plane: DataPlane = bentoml.get_current_service().data_plane
    _check_key(request.headers.get("authorization", ""), plane.settings)
    return plane


def _check_key(authorization: str, settings: Settings) -> None:
    """Digests are compared, and all of them, so the time tells neither a key's length nor which one matched."""
    if not settings.api_keys:
        return
    scheme, _, key = authorization.partition(" ")
    given = _digest(key.strip())
    matches = [hmac.compare_digest(given, _digest(known.get_secret_value())) for known in settings.api_keys]
    if scheme.lower() != "bearer" or not any(matches):
        raise UnauthorisedError("This server needs a valid key. Send the header 'Authorization: Bearer KEY'.")


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


def with_origins(app: ASGIApp, settings: Settings) -> ASGIApp:
    if not settings.allowed_origins:
        return app
    return CORSMiddleware(
        app,
        allow_origins=settings.allowed_origins,
        allow_methods=["GET", "HEAD", "POST"],
        allow_headers=["Authorization", "Content-Encoding", "Content-Type", "X-Request-ID"],
        expose_headers=["Retry-After", "X-Request-ID"],
    )
