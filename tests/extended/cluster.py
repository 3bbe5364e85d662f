"""The manifests' three services as processes on loopback."""

import sys
from pathlib import Path

from loadtest.cluster import manifests
from tests.processes import Server, program

KEY = "second-key"
IMAGE_FOLDER = "/home/bentoml/bento"


def container_of(role):
    program("kubectl")
    (container,) = manifests.objects("k8s/overlays/cpu", "Deployment")[role]["spec"]["template"]["spec"]["containers"]
    return container


def pod(role, bento, folder, addresses=None, **changes):
    """The CPU overlay's own command and variables. Only the image's paths and the cluster's addresses are mapped."""
    container = container_of(role)
    given = manifests.variables(container, f"first-key,{KEY}", addresses or {})
    variables = {name: value.replace("/tmp", str(folder)) for name, value in given.items()}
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
