"""The manifests as kustomize renders them, and what a pod's container is started with."""

import os
import shutil
import subprocess
from functools import cache
from typing import Any

import yaml

from loadtest.servers import ROOT

Object = dict[str, Any]


def program(name: str) -> str:
    """Where .ci/run puts conda-forge's builds, or else on the path."""
    if found := shutil.which(name, path=f"{ROOT / '.tools/bin'}:{os.environ['PATH']}:/usr/sbin"):
        return found
    raise SystemExit(f"{name} is not installed. docs/internals.md says where it comes from.")


@cache
def rendered(folder: str) -> str:
    return subprocess.check_output([program("kubectl"), "kustomize", ROOT / folder], text=True)


def objects(folder: str, kind: str) -> dict[str, Object]:
    """By their names, less `whyserve-`."""
    found = (each for each in yaml.safe_load_all(rendered(folder)) if each["kind"] == kind)
    return {each["metadata"]["name"].removeprefix("whyserve-"): each for each in found}


def memory_limit(container: Object) -> int:
    return int(container["resources"]["limits"]["memory"].removesuffix("Gi")) * 2**30


def variables(container: Object, secret: str, addresses: dict[str, str]) -> dict[str, str]:
    """Every Secret's value is `secret`. `addresses` maps the Services' URLs to those that stand in for them."""
    (shared,) = objects("k8s", "ConfigMap").values()
    found = dict(shared["data"]) if container.get("envFrom") else {}
    for each in container["env"]:
        is_limit = "resourceFieldRef" in each.get("valueFrom", {})
        value = str(memory_limit(container)) if is_limit else each.get("value", secret)
        found[each["name"]] = addresses.get(value, value)
    return found
