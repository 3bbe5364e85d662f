"""The parts of the OpenAPI document that FastAPI cannot derive, since the routes parse their own bodies."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel

from whyserve.core.problem import MEDIA_TYPE, STATUSES, Problem
from whyserve.core.stream import MEDIA_TYPE as STREAM
from whyserve.explain.fusion import FUSIONS
from whyserve.render.formats import BY_MEDIA_TYPE

_FILE = {"type": "string", "format": "binary"}
_BASE64 = {"type": "string", "contentEncoding": "base64"}
_RAW_TYPES = (
    "application/octet-stream",
    "application/dicom",
    "application/zip",
    *(f"image/{kind}" for kind in ("png", "jpeg", "tiff", "bmp", "webp")),
)


def image_request(options: type[BaseModel]) -> dict[str, Any]:
    """An operation's three kinds of body, and its options as query parameters."""
    typed = options.model_json_schema()["properties"]
    if "fusion" in typed:
        typed["fusion"]["items"]["enum"] = list(FUSIONS)
    textual = {name: _as_text(schema) for name, schema in typed.items()}

    def body(image: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
        properties = {"image": image, **fields}
        return {
            "schema": {
                "type": "object",
                "properties": properties,
                "required": ["image"],
                "additionalProperties": False,
            }
        }

    content = {
        **{name: {"schema": _FILE} for name in _RAW_TYPES},
        "multipart/form-data": body(_FILE, textual),
        "application/json": body(
            {"anyOf": [_BASE64, {"type": "array", "items": _BASE64}]},
            {name: _as_json(each) for name, each in typed.items()},
        ),
    }
    return {
        "parameters": [{"name": name, "in": "query", "schema": schema} for name, schema in textual.items()],
        "requestBody": {"required": True, "content": content},
    }


def _value(schema: dict[str, Any]) -> dict[str, Any]:
    kinds = [each for each in schema.get("anyOf", [schema]) if each.get("type") != "null"]
    return kinds[0] if len(kinds) == 1 else {"anyOf": kinds}


def _as_text(schema: dict[str, Any]) -> dict[str, Any]:
    """Outside JSON there is no null, and a list is comma-separated."""
    value = _value(schema)
    if value.get("type") == "array":
        value = {"type": "string", **({"default": ",".join(value["default"]) or "none"} if "default" in value else {})}
    return {**_unsent_default(value), "description": schema["description"]}


def _unsent_default(schema: dict[str, Any]) -> dict[str, Any]:
    """A generated client sends every `default` in the query, where it clashes with the same option in the body."""
    return {"x-default" if key == "default" else key: each for key, each in schema.items() if key != "title"}


def _as_json(schema: dict[str, Any]) -> dict[str, Any]:
    """In JSON, null leaves an option out, and a list may be written as it is outside JSON."""
    value = _unsent_default(_value(schema))
    others = [{"type": "string"}] * (value.get("type") == "array")
    return {"anyOf": [*value.get("anyOf", [value]), *others, {"type": "null"}], "description": schema["description"]}


def other_formats() -> dict[str, Any]:
    """/explain's answers besides JSON."""
    files = {name: spec for name, spec in BY_MEDIA_TYPE.items() if name != "application/json"}
    description = (
        f"By `Accept`: JSON; {''.join(f'`{name}`, {spec.description}; ' for name, spec in files.items())}or "
        f'`{STREAM}`: lines of {{"progress": {{"stage", "done", "total"}}}}, then the result or {{"error": PROBLEM}}.'
    )
    content = {name: {"schema": _FILE} for name in files} | {STREAM: {"schema": {"type": "string"}}}
    return {"description": description, "content": content}


def problems(*statuses: int, but: int | None = None) -> dict[int | str, dict[str, Any]]:
    """The error responses with these statuses, or all of them."""
    responses: dict[int | str, dict[str, Any]] = {}
    for status in sorted(set(statuses or STATUSES.values()) - {but}):
        codes = " or ".join(f"`{kind.code}`" for kind in STATUSES if STATUSES[kind] == status)
        responses[status] = {
            "description": f"Code {codes}.",
            "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
        }
        if status in (429, 503):
            responses[status]["headers"] = {"Retry-After": {"required": True, "schema": {"type": "integer"}}}
    return responses


def complete(app: FastAPI) -> None:
    """Add the problem and the key. A key is optional in the document, because only some servers ask for one."""
    derive = app.openapi

    def document() -> dict[str, Any]:
        derived = derive()
        derived["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        derived["security"] = [{}, {"key": []}]
        # FastAPI adds its own validation error, which a path of any text never raises.
        for path in ("/models/{name}", "/models/{name}/drift"):
            derived["paths"][path]["get"]["responses"].pop("422", None)
        schemas = derived["components"]["schemas"] | {"Problem": Problem.model_json_schema()}
        derived["components"]["schemas"] = {key: each for key, each in schemas.items() if "ValidationError" not in key}
        return derived

    app.openapi = document  # type: ignore[method-assign]
