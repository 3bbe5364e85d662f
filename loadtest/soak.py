"""A long mixed load on a server that it starts on loopback, and the memory before and after."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer
from PIL import Image

import whyserve
from loadtest.servers import WHYSERVE, serving
from loadtest.volumes import dicom_of, frames_of
from whyserve.render.figures.pictures import png

_MOST_GROWTH = 0.03
_LIGHT = "methods=grad_cam&fusion=none&include=none"


class Sample(NamedTuple):
    name: str
    weight: float
    path: str
    body: bytes
    status: int = 200
    label: str | None = None
    accept: str = "application/json"


def read_samples(folder: Path) -> list[Sample]:
    listed = json.loads((folder / "samples.json").read_text())
    return [Sample(**each, body=(folder / str(number)).read_bytes()) for number, each in enumerate(listed)]


def _write_samples(folder: Path, samples: list[Sample]) -> None:
    for number, each in enumerate(samples):
        (folder / str(number)).write_bytes(each.body)
    listed = [{key: value for key, value in each._asdict().items() if key != "body"} for each in samples]
    (folder / "samples.json").write_text(json.dumps(listed))


def _samples_for(name: str, images: list[bytes]) -> Iterator[Sample]:
    model, predict, explain = whyserve.load(name), f"/predict?model={name}", f"/explain?model={name}"
    for image in images:
        label = model.predict(image).prediction.label
        yield Sample(f"predict, {name}", 80 / len(images), predict, image, label=label)
        yield Sample("light explanation", 4 / len(images), f"{explain}&{_LIGHT}", image, label=label)
        yield Sample("default explanation", 0.2 / len(images), explain, image, label=label)
    volume = dicom_of(frames_of(images, 256, 256))
    yield Sample("volume", 5, f"{predict}&frame=all", volume, label=model.predict(volume, frame="all").prediction.label)
    yield Sample("DICOM results", 0.8, f"{explain}&frame=all&{_LIGHT}", volume, accept="multipart/related")
    for body, status in ((images[0][:200], 400), (volume[:-999], 400), (b"text", 415), (b"PK\x03\x04?", 400)):
        yield Sample("bad file", 2.5, f"{predict}&frame=all", body, status)


def _role(command: list[str]) -> str:
    if "--service-name" in command:
        return command[command.index("--service-name") + 1]
    return "Supervisor" if "serve" in command else "DICOM helper"


def main(
    data: Annotated[Path, typer.Argument(help="The public data: its oct and brain folders are used.")],
    requests: Annotated[int, typer.Option(min=100, max=100_000)] = 10_000,
    out: Annotated[Path, typer.Option(help="For the report. It also gets copies of the scans.")] = Path("runs/soak"),
) -> None:
    """A fifth as many requests go first, to warm up. The exit status is 1 for a wrong answer, or if memory grew."""
    out.mkdir(parents=True, exist_ok=True)
    scans = [path.read_bytes() for path in sorted(data.glob("oct/originals/*/*"))]
    slices = [png(Image.fromarray(each.squeeze())) for each in np.load(data / "brain/brain.npz")["images"][::200]]
    _write_samples(out, [*_samples_for("retina", scans), *_samples_for("brain", slices)])
    memory = []
    with serving([*WHYSERVE, "--model=retina", "--model=brain"], out / "server.log") as server:
        command = [sys.executable, "-m", "locust", "--locustfile", str(Path(__file__).with_name("mixed.py"))]
        command += ["--headless", "--only-summary", f"--host={server.url}", f"--samples={out}", f"--csv={out / 'load'}"]
        command += ["--users", "12", "--spawn-rate", "12", "--run-time", "3600s"]
        for count in (requests // 5, requests):
            if status := subprocess.run([*command, f"--requests={count}"], check=False).returncode:
                raise typer.Exit(status)
            memory.append({each: each.memory_info().rss / 2**20 for each in server.process.children(recursive=True)})
        before, after = memory
        for process, size in after.items():
            print(f"{_role(process.cmdline())}: {before.get(process, 0):.0f} MiB before, {size:.0f} after")
    raise typer.Exit(sum(after.values()) > (1 + _MOST_GROWTH) * sum(before.values()))


if __name__ == "__main__":
    typer.run(main)
