"""The parts of the OpenAPI document that FastAPI cannot derive, since the routes parse their own bodies."""

from typing import Any

from pydantic import BaseModel

from whyserve.schema.problem import MEDIA_TYPE, STATUSES, Problem

_FILE = {"type": "string", "format": "binary"}


def image_request(options: type[BaseModel]) -> dict[str, Any]:
    """An operation's three request forms, and its options as query parameters."""
    typed = options.model_json_schema()["properties"]
    textual = {name: _as_text(schema) for name, schema in typed.items()}

    def form(image: dict[str, str], fields: dict[str, Any]) -> dict[str, Any]:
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
        "application/octet-stream": {"schema": _FILE},
        "multipart/form-data": form(_FILE, textual),
        "application/json": form({"type": "string", "contentEncoding": "base64"}, typed),
    }
    return {
        "parameters": [{"name": name, "in": "query", "schema": schema} for name, schema in textual.items()],
        "requestBody": {"required": True, "content": content},
    }


def _as_text(schema: dict[str, Any]) -> dict[str, Any]:
    """Outside JSON there is no null, and a list is comma-separated."""
    value = schema["anyOf"][0] if "anyOf" in schema else schema
    return {
        **({"type": "string"} if value["type"] == "array" else value),
        "description": schema["description"],
    }


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """The error responses with these statuses, or all of them."""
    content = {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}
    return {
        status: {"description": f"Code `{kind.code}`.", "content": content}
        for kind, status in STATUSES.items()
        if status in statuses or not statuses
    }
