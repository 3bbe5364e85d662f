"""Record the checked-out commit as a release: `python -m tests.release.record`. A record is never edited."""

import json
import lzma
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import whyserve
from tests.importing.test_graph import classifier
from tests.processes import WHYSERVE, Server, invoke, run
from tests.release.surface import surface
from tests.support import ROOT, bars, channels_last, encode, tiny_flags, write_folders
from whyserve.nets.resnet import resnet

_LIVE_CHANNELS = 6
_EVERYTHING = {"fusion": "rbm,rbm_metric,rbm_robust,guided,mean,variance", "output": "probability", "target": 0}


def _sparse_resnet():
    """A ResNet-18 that uses a few channels of each layer. The zeros make its 90 MB bundle pack into a small file."""
    torch.manual_seed(0)
    backbone = resnet("resnet18")[0]
    for layer in backbone.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(nn.init.zeros_(layer.weight)[:_LIVE_CHANNELS, :_LIVE_CHANNELS].detach())
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.uniform_(layer.bias[:_LIVE_CHANNELS], 0, 0.5)
    return {**backbone.state_dict(), "fc.weight": torch.randn(3, 512) + 1, "fc.bias": torch.randn(3)}


def _make_bundles(work):
    data = write_folders(bars(), work / "data")
    shared = ["--labels=across,down,square", "--data", data]
    invoke("train", data, "--out", work / "latent", *tiny_flags(references="decoded"))
    invoke("name-latents", work / "latent", "1=thickness")
    torch.save(_sparse_resnet(), work / "resnet.pth")
    invoke("import", work / "resnet.pth", "--out", work / "weights", "--size=16", *shared)
    classifier(work / "linear.onnx", last="Softmax")
    invoke("import", work / "linear.onnx", "--out", work / "onnx", "--mean=0.3", "--std=0.5", *shared)
    return [work / kind for kind in ("latent", "weights", "onnx")]


def _answers(folder, image):
    model = whyserve.load(folder)
    offered = model.description.offers
    everything = {**_EVERYTHING, "methods": offered.methods, "include": offered.include, "samples": 8, "seed": 5}
    everything |= {"latents": [1], "traversal_steps": 2} if model.description.latents else {}
    requests = [("predict", {"include": "input"}), ("explain", {}), ("explain", everything)]
    return {
        "description": model.description.model_dump(mode="json"),
        "requests": [
            {"verb": verb, "options": options, "answer": getattr(model, verb)(image, **options).model_dump(mode="json")}
            for verb, options in requests
        ],
    }


def _anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main():
    assert not run(["git", "status", "--porcelain", "service"], ROOT).stdout, "Commit service/ first."
    commit = run(["git", "rev-parse", "--short=7", "HEAD"], ROOT).stdout.strip()
    (out := Path(__file__).with_name(commit)).mkdir()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        run(["git", "archive", "--output", work / "package.tar", "HEAD:service", "whyserve"], ROOT).check_returncode()
        (out / "package.tar.xz").write_bytes(lzma.compress((work / "package.tar").read_bytes()))
        (out / "image.png").write_bytes(encode(np.tile(channels_last(bars(2, seed=1).images[1]), (1, 2, 1))[:, :45]))
        for bundle in _make_bundles(work):
            (bundle.parent / "answers.json").write_text(json.dumps(_answers(bundle, out / "image.png")))
            with tarfile.open(out / f"bundle-{bundle.name}.tar.xz", "w:xz") as archive:
                archive.add(bundle, "bundle", filter=_anonymous)
                archive.add(bundle.parent / "answers.json", "answers.json", filter=_anonymous)
        with Server([*WHYSERVE, "serve", "--model=digits"], work / "server") as server:
            facts = surface(server.http.get("/openapi.json").json())
    (out / "surface.txt").write_text("".join(f"{fact}\n" for fact in sorted(facts)), encoding="utf-8")


if __name__ == "__main__":
    main()
