"""The manifests' three services as processes on loopback, with a proxy in the place of a Service."""

import asyncio
import contextlib
import itertools
import sys
import threading
from functools import cache
from pathlib import Path

import yaml

from tests.processes import Server, program, run
from tests.support import ROOT

KEY = "second-key"
IMAGE_FOLDER = "/home/bentoml/bento"


@cache
def rendered(folder):
    done = run([program("kubectl"), "kustomize", ROOT / folder])
    assert done.returncode == 0, done.stderr
    return done.stdout


def objects(folder, kind):
    found = (each for each in yaml.safe_load_all(rendered(folder)) if each["kind"] == kind)
    return {each["metadata"]["name"].removeprefix("whyserve-"): each for each in found}


def memory_limit(role):
    (container,) = objects("k8s/overlays/cpu", "Deployment")[role]["spec"]["template"]["spec"]["containers"]
    return int(container["resources"]["limits"]["memory"].removesuffix("Gi")) * 2**30


def pod(role, bento, folder, addresses=None, **changes):
    """The CPU overlay's own command and variables. Only the image's paths and the cluster's addresses are mapped."""
    (container,) = objects("k8s/overlays/cpu", "Deployment")[role]["spec"]["template"]["spec"]["containers"]
    (shared,) = objects("k8s/overlays/cpu", "ConfigMap").values()
    variables = {name: value.replace("/tmp", str(folder)) for name, value in shared["data"].items()}
    for each in container["env"]:
        value = each.get("value", f"first-key,{KEY}")  # One without a value comes from the Secret, or is the limit.
        if each.get("valueFrom", {}).get("resourceFieldRef") == {"resource": "limits.memory"}:
            value = str(memory_limit(role))
        variables[each["name"]] = (addresses or {}).get(value, value)
    assert container["args"] == ["--host", "0.0.0.0", "--port", "3000"]  # Server gives loopback ones instead.
    command = [Path(sys.executable).with_name(container["command"][0]), *container["command"][1:]]
    cwd = container["workingDir"].replace(IMAGE_FOLDER, str(bento))
    # The manifests' thread counts are for their own CPU requests.
    server = Server(
        command,
        folder,
        cwd,
        **{**variables, "TMPDIR": folder, "OMP_NUM_THREADS": 1, "BENTOML_CONTAINERIZED": "true", **changes},
    )
    server.http.headers["authorization"] = f"Bearer {KEY}"
    return server


@contextlib.contextmanager
def round_robin(ports):
    """A TCP proxy over a list that may change. It checks no health: a dead backend keeps its turns."""
    turns = itertools.count()

    async def pipe(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", ports[next(turns) % len(ports)])
            await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", 0))
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
