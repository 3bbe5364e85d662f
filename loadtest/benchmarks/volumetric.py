"""MONAI's 3-D DenseNet-121 at 96 x 96 x 96: a first map against Captum's, and each preset's memory."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import torch
from captum.attr import LayerAttribution, LayerGradCam

import whyserve
from loadtest.benchmarks.alone import Figure, peak_memory
from loadtest.benchmarks.measuring import Row, in_turn, require_same, seconds, timed
from loadtest.benchmarks.setup import CONCEPT_IMAGES, Setup
from loadtest.servers import DIRECT, WHYSERVE, serving
from whyserve.core.types import Floats
from whyserve.images.readers.base import ReadOptions
from whyserve.images.volumes.volume import Volume

_SIZE = (96, 96, 96)
_STEPS = [{"_target_": "ScaleIntensity"}, {"_target_": "Resize", "spatial_size": _SIZE}]
_PAUSE_SECONDS = 0.05  # for the other side's threads to stop spinning


def densenet(setup: Setup, with_concepts: bool = False) -> tuple[torch.nn.Module, Path, Path]:
    """The module, with random weights; its bundle; and the head CT as a NIfTI file of the model's size."""
    from monai.networks.nets.densenet import DenseNet121

    torch.manual_seed(0)
    module = DenseNet121(spatial_dims=3, in_channels=1, out_channels=2).eval()
    module.class_layers[0] = torch.nn.ReLU()  # Captum hooks it, so it must not work in place.
    whole = Volume(setup.data / "dicom_volumes/ct_head", ReadOptions()).whole().values
    small = torch.nn.functional.interpolate(torch.tensor(whole, dtype=torch.float32)[None], _SIZE, mode="trilinear")
    voxels = small[0, 0].numpy().T.astype(np.int16)
    nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(scan := setup.out / "head.nii")
    if not (folder := setup.out / f"densenet-3d{'-concepts' * with_concepts}").exists():
        shifted = np.array([np.roll(voxels, shift, shift % 3) for shift in range(CONCEPT_IMAGES)])
        data = setup.saved(shifted) if with_concepts else None
        shape: dict[str, Any] = {"size": _SIZE, "channels": 1, "labels": ["a", "b"], "preprocess": _STEPS}
        whyserve.from_torch(module, **shape, data=data, choose_maps=False, unchecked=True, out=folder)
    return module.to(setup.device), folder, scan


def rows(setup: Setup) -> Iterator[Row]:
    module, folder, scan = densenet(setup)
    model, data = whyserve.load(folder), scan.read_bytes()
    x = setup.tensor(model.predict(data, include="input").input)[None]
    target = model.predict(data).prediction.index

    def by_captum() -> Floats:
        """From the model's input: the peer reads no file."""
        cam = LayerGradCam(module, module.get_submodule("class_layers.relu"))
        found = cam.attribute(x, target, relu_attributions=True)
        return LayerAttribution.interpolate(found, _SIZE, "trilinear")[0, 0].detach().cpu().numpy()

    def pause() -> None:
        time.sleep(_PAUSE_SECONDS)

    with serving([*WHYSERVE, f"--model={folder}"], setup.out / "whyserve.log") as server:
        (theirs, _), _, (here, result), _, (served, response), _ = in_turn(
            3 * setup.rounds,
            by_captum,
            pause,
            lambda: model.explain(data, preset="quick"),
            pause,
            lambda: DIRECT.post(f"{server.url}/explain?preset=quick", content=data).raise_for_status(),
            pause,
        )
    over_http = whyserve.ExplainResult.model_validate_json(response.content)
    for title, ours, found in (("in Python", here, result), ("over HTTP", served, over_http)):
        require_same(found.attributions[0].values, by_captum(), "Grad-CAM maps")
        yield Row(f"`preset=quick` {title}, 3-D DenseNet-121", seconds(theirs), seconds(ours), theirs / ours)


def memory(setup: Setup) -> Iterator[Figure]:
    for preset in ("quick", "standard", "full"):
        _, folder, scan = densenet(setup, with_concepts=preset == "standard")
        taken, peak = timed(partial(peak_memory, folder, scan, preset=preset))
        yield (
            f"`preset={preset}` on the 3-D DenseNet-121, with the start: peak memory, and time",
            f"{peak}, {seconds(taken)}",
        )
