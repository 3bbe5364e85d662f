"""The time and the gateway's memory for scans of the sizes that hospitals have: python -m loadtest.large_scans

The scans are made of the drawn phantom. What they show does not change what they cost.
"""

import io
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import httpx
import nibabel
import numpy as np
import psutil
import typer
from pydicom import Dataset, uid

from loadtest.memory import peak_resident
from loadtest.servers import DIRECT, ROOT, WHYSERVE, serving
from loadtest.volumes import frames_of
from whyserve.core.types import Values


def _frames(count: int, width: int, height: int, kind: str) -> Values:
    """[count, height, width], no two alike."""
    (phantom,) = frames_of([(ROOT / "examples/oct-phantom.jpg").read_bytes()], width, height)
    frames = np.repeat(phantom[None].astype(kind), count, 0)
    frames[range(count), np.arange(count) % height, :8] = 255
    return frames


def _dicom(pixels: Values, kind: uid.UID, model: str = "MONOCHROME2", **attributes: Any) -> bytes:
    dataset = Dataset()
    dataset.SOPClassUID, dataset.StudyInstanceUID, dataset.SeriesInstanceUID = kind, "1.2.3", f"1.2.3.{len(kind)}"
    dataset.set_pixel_data(pixels, model, 8 * pixels.itemsize)
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    dataset.save_as(stream := io.BytesIO(), enforce_file_format=True)
    return stream.getvalue()


def ct(share: float) -> list[bytes]:
    """600 slices of 512 x 512, as files."""
    plane = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [0.7, 0.7], "SliceThickness": 1}
    shown: dict[str, Any] = {
        "Modality": "CT",
        "FrameOfReferenceUID": "1.2.4",
        "WindowCenter": 128,
        "WindowWidth": 256,
        **plane,
    }
    return [
        _dicom(each, uid.CTImageStorage, InstanceNumber=at + 1, ImagePositionPatient=[0, 0, at], **shown)
        for at, each in enumerate(_frames(round(600 * share), 512, 512, "i2"))
    ]


def zipped_ct(share: float) -> bytes:
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for at, data in enumerate(ct(share)):
            archive.writestr(f"{at}.dcm", data)
    return stream.getvalue()


def cine(share: float) -> bytes:
    """200 colour frames of 1024 x 768, uncompressed."""
    frames = np.repeat(_frames(round(200 * share), 1024, 768, "u1")[..., None], 3, 3)
    return _dicom(frames, uid.UltrasoundMultiFrameImageStorage, "RGB", Modality="US")


def tomosynthesis(share: float) -> bytes:
    """60 frames of 2048 x 2457 in 16 bits, uncompressed."""
    frames = _frames(round(60 * share), 2048, 2457, "u2")
    return _dicom(frames, uid.BreastTomosynthesisImageStorage, Modality="MG", WindowCenter=128, WindowWidth=256)


def nifti(share: float) -> bytes:
    """512 x 512 x 512 floats, uncompressed."""
    return nibabel.Nifti1Image(_frames(round(512 * share), 512, 512, "f4").T, np.diag([-0.7, -0.7, 1, 1])).to_bytes()


SCANS: dict[str, Callable[[float], bytes]] = {
    "CT, 600 slices in a zip": zipped_ct,
    "Cine, 200 colour frames": cine,
    "Tomosynthesis, 60 frames": tomosynthesis,
    "NIfTI, 512³ floats": nifti,
}


def main(
    model: Annotated[str, typer.Option(help="A shipped model's name, or a bundle's folder.")] = "retina",
    route: Annotated[str, typer.Option(help="predict or explain.")] = "predict",
    accept: Annotated[str, typer.Option(help="The format of an explanation.")] = "application/json",
    form: Annotated[bool, typer.Option("--form", help="Send each as a multipart form.")] = False,
) -> None:
    """Print a table. The memory is the rise of the gateway and its DICOM helpers, with the default settings."""
    print("| Scan | File | Added memory | Time | At a tenth: file | Added memory | Time |\n" + "| --- " * 7 + "|")
    with tempfile.TemporaryDirectory() as folder, serving([*WHYSERVE, "--model", model], Path(folder, "log")) as server:
        gateway = next(each for each in server.process.children(recursive=True) if "Gateway" in each.cmdline())

        def send(data: bytes) -> httpx.Response:
            body: dict[str, Any] = {"files": {"image": io.BytesIO(data)}} if form else {"content": io.BytesIO(data)}
            return DIRECT.post(f"{server.url}/{route}", **body, headers={"accept": accept})

        send(zipped_ct(0.01))  # The helpers start, and the libraries load.
        for title, make in SCANS.items():
            cells = [cell for share in (1, 0.1) for cell in _measured(gateway, send, make(share))]
            print(f"| {title} | {' | '.join(cells)} |")


def _measured(gateway: psutil.Process, send: Callable[[bytes], httpx.Response], data: bytes) -> list[str]:
    started = time.perf_counter()
    with peak_resident(gateway) as peak:
        response = send(data)
    outcome = f"{time.perf_counter() - started:.1f} s" if response.is_success else response.json()["detail"]
    return [f"{len(data) / 1e6:,.0f} MB", f"{peak.rise / 1e6:,.0f} MB", outcome]


if __name__ == "__main__":
    typer.run(main)
