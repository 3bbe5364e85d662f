"""The public surface as a set of facts, one a line. A later release may add facts, and must keep these.

A fact that holds " requires " is a demand on the caller, so the rule turns round: it may go, and none may be added.
"""

import inspect
import json
from typing import get_args

import typer.main
from prometheus_client.metrics import MetricWrapperBase

import whyserve
from whyserve import errors
from whyserve.audit.report import AuditReport
from whyserve.bundle.manifest import Manifest
from whyserve.cli import app
from whyserve.evaluation.run import Evaluation
from whyserve.serving.observability import metrics
from whyserve.settings import Settings
from whyserve.training.recipe import Recipe

_DEMAND = " requires "


def surface(openapi):
    """Every fact, from a server's OpenAPI document and from this process's package."""
    return {*_routes(openapi), *_commands(), *_settings(), *_metrics(), *_python(), *_files()}


def breaks(released, today):
    """The facts that are gone, and the new demands on things that were released."""
    gone = [f"gone: {fact}" for fact in released - today if _DEMAND not in fact and not _has_risen(fact, today)]
    demands = [fact for fact in today - released if _DEMAND in fact and fact.partition(_DEMAND)[0] in released]
    return sorted([*gone, *(f"new: {fact}" for fact in demands)])


def _has_risen(fact, today):
    """A higher limit refuses nothing that was accepted."""
    setting, _, old = fact.partition(" defaults to ")
    prefix = f"{setting} defaults to "
    now = [each.removeprefix(prefix) for each in today if each.startswith(prefix)]
    return setting.startswith("WHYSERVE_MAX_") and any(int(new) > int(old) for new in now)


def _fields(name, schema, root, is_input):
    """A JSON schema's facts. An input may come to take more types; an output keeps the ones that it has."""
    options = list(_options(schema, root))
    kinds = sorted({each["type"] for each in options if "type" in each})
    yield name
    yield from (f"{name} is {kind}" for kind in (kinds if is_input else [" or ".join(kinds)]) if kind)
    if is_input and (default := schema.get("default", schema.get("x-default"))) is not None:
        yield f"{name} defaults to {json.dumps(default)}"
    for option in options:
        for value in option.get("enum", [option["const"]] if "const" in option else []):
            yield f"{name} may be {value}"
        for key in option.get("required", []):
            yield f"{name}{_DEMAND if is_input else ' always has '}{key}"
        parts = {f".{key}": part for key, part in option.get("properties", {}).items()}
        for suffix, part in {**parts, "[]": option.get("items"), ".*": option.get("additionalProperties")}.items():
            if isinstance(part, dict):
                yield from _fields(name + suffix, part, root, is_input)


def _options(schema, root):
    if "$ref" in schema:
        schema, keys = root, schema["$ref"].split("/")[1:]
        for key in keys:
            schema = schema[key]
    if "anyOf" not in schema:
        yield schema
    for option in schema.get("anyOf", []):
        yield from _options(option, root)


def _routes(openapi):
    for path, operations in openapi["paths"].items():
        for verb, operation in operations.items():
            yield (route := f"{verb.upper()} {path}")
            yield f"{route} has the id {operation['operationId']}"
            for each in operation.get("parameters", []):
                yield from _fields(f"{route} {each['in']} {each['name']}", each["schema"], openapi, True)
                yield from [f"{route}{_DEMAND}{each['name']}"] * each.get("required", False)
            for media_type, body in operation.get("requestBody", {}).get("content", {}).items():
                yield from _fields(f"{route} takes {media_type}", body["schema"], openapi, True)
            for status, response in operation["responses"].items():
                yield from (f"{route} {status} sends {header}" for header in response.get("headers", {}))
                for media_type, body in response["content"].items():
                    yield (answer := f"{route} {status} {media_type}")
                    yield from _fields(answer if status == "200" else "problem", body["schema"], openapi, False)


def _commands():
    root = typer.main.get_command(app)
    for name, command in {"whyserve": root, **{f"whyserve {key}": each for key, each in root.commands.items()}}.items():
        yield name
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            choices = get_args(each.type_descriptor.annotation)
            for spelling in [f"argument {arguments.index(each)}"] if each in arguments else each.opts:
                yield f"{name} {spelling} {'is a switch' if getattr(each, 'is_flag', False) else 'takes a value'}"
                yield from [f"{name} {spelling} repeats"] * (each.multiple or each.nargs == -1)
                yield from [f"{name}{_DEMAND}{spelling}"] * each.required
                yield from [f"{name} {spelling} defaults to {each.default}"] * (each.default is not None)
                yield from (f"{name} {spelling} may be {value}" for value in choices if isinstance(value, str))


def _settings():
    schema = Settings.model_json_schema()
    for name, field in schema["properties"].items():
        yield from _fields(Settings.model_config["env_prefix"] + name.upper(), field, schema, True)


def _metrics():
    for metric in vars(metrics).values():
        if isinstance(metric, MetricWrapperBase):
            (family,) = metric.describe()
            yield f"metric {family.name} is a {family.type}"
            yield from (f"metric {family.name} has the label {label}" for label in metric._labelnames)


def _python():
    for name in whyserve.__all__:
        value = getattr(whyserve, name)
        yield from _signature(f"whyserve.{name}", value)
        members = {**vars(value), **getattr(value, "model_fields", {})} if inspect.isclass(value) else {}
        for key, member in members.items():
            if not key.startswith("_"):
                yield from _signature(f"whyserve.{name}.{key}", member)
    for kind in vars(errors).values():
        if inspect.isclass(kind) and issubclass(kind, whyserve.WhyserveError):
            yield f"error code {kind.code}"


def _signature(name, value):
    yield name
    for place, each in enumerate(inspect.signature(value).parameters.values() if inspect.isfunction(value) else ()):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{name} takes {each.kind.description} arguments"
            continue
        yield f"{name} takes {each.name}"
        yield from [f"{name} takes {each.name} in place {place}"] * (each.kind != each.KEYWORD_ONLY)
        yield from [f"{name}{_DEMAND}{each.name}"] * (each.default is each.empty)


def _files():
    for name, model in {"manifest": Manifest, "recipe": Recipe}.items():
        schema = model.model_json_schema()
        # A manifest's format version rises; that each older one still opens is the bundles' test.
        yield from (fact for fact in _fields(name, schema, schema, True) if "manifest.format_version " not in fact)
    for name, model in {"audit.json": AuditReport, "evaluation.json": Evaluation}.items():
        schema = model.model_json_schema(mode="serialization")
        yield from _fields(name, schema, schema, False)
