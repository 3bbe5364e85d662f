"""Runs the three services and the DICOM node from the built images, as their pods would. `make images` calls it.

Each has the command and the variables of its manifest, a read-only root, its own /tmp, and no privileges.
"""

import json
import secrets
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from loadtest.answers import fault_in, read_cases
from loadtest.cluster import manifests
from loadtest.cluster.manifests import Object, program
from loadtest.servers import DIRECT, ROOT, answers, await_start, free_port, running
from loadtest.volumes import dicom_of, frames_of
from whyserve.render.formats import BY_MEDIA_TYPE

_LARGEST_GATEWAY_IMAGE = 1.5e9
_RULES = 'destination = {host = "127.0.0.1"}\n[[rule]]\nmodel = "retina"\n'


class _Image(NamedTuple):
    root: Path
    variables: dict[str, str]


def _buildah(*arguments: str) -> str:
    return subprocess.check_output([program("buildah"), *arguments], text=True).strip()


@contextmanager
def _mounted(name: str) -> Iterator[_Image]:
    container = _buildah("from", "--pull-never", f"localhost/{name}")
    try:
        root = Path(_buildah("mount", container))
        size = int(subprocess.check_output(["du", "-sb", root]).split()[0])
        heavy = [
            each.name
            for pattern in ("torch", "nvidia", "onnxruntime")
            for each in root.glob(f"app/.venv/lib/*/*/{pattern}")
        ]
        print(f"{name}: {size / 1e9:.2f} GB unpacked, with {', '.join(heavy) or 'no PyTorch, CUDA or ONNX Runtime'}")
        if "gateway" in name and (heavy or size > _LARGEST_GATEWAY_IMAGE):
            raise SystemExit("The gateway's image is not as small as it should be.")
        for folder in ("config", "data"):  # A container's runtime makes its mount points too.
            (root / folder).mkdir()
        (root / "config/rules.toml").write_text(_RULES)
        listed = json.loads(_buildah("inspect", container))["OCIv1"]["config"]["Env"]
        yield _Image(root, dict(each.split("=", 1) for each in listed))
    finally:
        _buildah("rm", container)


def _confined(image: _Image, pod: Object, variables: dict[str, str], arguments: list[str]) -> list[str]:
    """The container's command, in namespaces of its own. It shares this machine's loopback."""
    (container,), root, user = pod["containers"], shlex.quote(str(image.root)), pod["securityContext"]["runAsUser"]
    size = next(each["emptyDir"]["sizeLimit"] for each in pod["volumes"] if each["name"] == "tmp").removesuffix("i")
    mounts = [f"--bind {root} {root}", f"-o remount,bind,ro {root}", f"-t proc proc {root}/proc"]
    mounts += [f"-t tmpfs -o size={size} tmpfs {root}/{folder}" for folder in ("tmp", "data")]
    mounts += [f"--bind /dev/{name} {root}/dev/{name}" for name in ("null", "urandom")]
    command = ["setpriv", "--no-new-privs", program("chroot"), f"--userspec={user}:{user}", str(image.root)]
    command += ["env", "-i", "-C", container["workingDir"]]
    command += [*(f"{name}={value}" for name, value in (image.variables | variables).items()), *container["command"]]
    script = "".join(f"mount {each}; " for each in mounts) + f"exec {shlex.join([*command, *arguments])}"
    return ["unshare", "--mount", "--pid", "--fork", "sh", "-ec", script]


def _end(unshare: subprocess.Popen[bytes]) -> None:
    """A namespace ends with its first process. unshare passes no signal on, and its --kill-child does not outlast the
    change of user.
    """
    with suppress(psutil.NoSuchProcess):
        for first in psutil.Process(unshare.pid).children():
            first.kill()
        unshare.wait()


def _check_confined(process: subprocess.Popen[bytes]) -> None:
    for each in psutil.Process(process.pid).children(recursive=True):
        mounts = [line.split() for line in Path(f"/proc/{each.pid}/mounts").read_text().splitlines()]
        if 0 in each.uids() or not all(options.startswith("ro") for _, place, _, options, *_ in mounts if place == "/"):
            raise SystemExit(f"{each.name()} runs as root, or can write to its image.")


def _check_answers(url: str, key: str) -> None:
    def post(target: str, image: bytes, accept: str = "application/json") -> bytes:
        headers = {"authorization": f"Bearer {key}", "accept": accept}
        return DIRECT.post(url + target, content=image, headers=headers).raise_for_status().content

    for case in read_cases("digits", ROOT / "examples"):
        for route in ("/predict", "/explain"):
            if fault := fault_in(route, case, post(f"{route}?model=digits", case.image)):
                raise SystemExit(f"{route} is wrong: {fault}")
    volume = dicom_of(frames_of([(ROOT / "examples/oct-phantom.jpg").read_bytes()] * 3, 256, 256))
    for media_type in BY_MEDIA_TYPE:
        post("/explain?model=retina&preset=quick", volume, media_type)
    print(f"The answers are the model's own, and a DICOM volume is explained in all {len(BY_MEDIA_TYPE)} formats.")


def main() -> None:
    pods = {
        role: each["spec"]["template"]["spec"]
        for role, each in manifests.objects("k8s/overlays/cpu", "Deployment").items()
    }
    pods["node"] = manifests.objects("k8s/overlays/pacs", "StatefulSet")["node"]["spec"]["template"]["spec"]
    key, ports = secrets.token_hex(), {role: free_port() for role in ("predictor", "explainer", "gateway", "node")}
    urls = {f"http://whyserve-{role}:3000": f"http://127.0.0.1:{port}" for role, port in ports.items()}
    with ExitStack() as stack:
        logs, names = (
            Path(stack.enter_context(tempfile.TemporaryDirectory())),
            {each["containers"][0]["image"] for each in pods.values()},
        )
        images = {name: stack.enter_context(_mounted(name)) for name in sorted(names)}
        for role, port in ports.items():
            (container,), probe = pods[role]["containers"], "metrics" if role == "node" else "readyz"
            # Of two flags, the later counts.
            own = [f"--metrics-port={port}", f"--port={free_port()}", f"--url={urls['http://whyserve-gateway:3000']}"]
            arguments = [*container["args"], "--host=127.0.0.1", *(own if role == "node" else [f"--port={port}"])]
            command = _confined(
                images[container["image"]], pods[role], manifests.variables(container, key, urls), arguments
            )
            process = stack.enter_context(running(command, logs / role))
            stack.callback(_end, process)
            await_start(process, logs / role, lambda: answers(f"http://127.0.0.1:{port}/{probe}"))  # noqa: B023
            _check_confined(process)
            print(f"The {role} runs from {container['image']}, read-only and unprivileged.")
        _check_answers(urls["http://whyserve-gateway:3000"], key)


if __name__ == "__main__":
    main()
