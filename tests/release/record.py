"""Record the checked-out commit as a release: `python -m tests.release.record`. A record is never edited."""

import json
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
from onnx import TensorProto
from torch import nn

import whyserve
from tests.files import series
from tests.pacs.nodes import Node, archive
from tests.processes import WHYSERVE, Server, free_port, invoke, run, wait_until
from tests.release.records import SPOOL_RULES, SPOOLED
from tests.support import (
    ROOT,
    bars,
    channels_last,
    encode,
    planted,
    spots_recipe,
    spotted,
    spotted_volume,
    tiny_flags,
    with_codes,
    write_folders,
    write_npz,
)
from tests.workflows.importing.networks import export
from tests.workflows.importing.test_graph import classifier
from whyserve.model.nets.resnet import resnet
from whyserve.workflows.training.pipeline import train

_LIVE_CHANNELS = 6
_EVERYTHING = {"fusion": "rbm,rbm_metric,rbm_robust,guided,mean,variance", "output": "probability", "target": 0}


def _sparse_resnet(classes):
    """A ResNet-18 that uses a few channels of each layer. The zeros make its 90 MB bundle pack into a small file."""
    torch.manual_seed(0)
    backbone = resnet("resnet18")[0]
    for layer in backbone.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(nn.init.zeros_(layer.weight)[:_LIVE_CHANNELS, :_LIVE_CHANNELS].detach())
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.uniform_(layer.bias[:_LIVE_CHANNELS], 0, 0.5)
    return {**backbone.state_dict(), "fc.weight": torch.randn(classes, 512) + 1, "fc.bias": torch.randn(classes)}


def _small_cnn(path, classes):
    torch.manual_seed(0)
    layers = (nn.Conv2d(3, 6, 3, 2, 1), nn.ReLU(), nn.Conv2d(6, 8, 3, 2, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, classes))
    nn.init.normal_(network[-1].weight, std=3)
    return export(network.eval(), path, (1, 3, 32, 32))


def _make_bundles(work):
    """One of each kind. Every image has a code burned in, so that a test can look for it in the answers."""
    data, out = write_folders(with_codes(bars(size=32))[0], work / "data"), work / "bundles"

    def imported(kind, source, *flags):
        invoke("import", source, "--out", out / kind, "--mean=0.3", "--std=0.5", "--data", data, "--unchecked", *flags)

    invoke("train", data, "--out", out / "latent", *tiny_flags(size=32, concepts=4))
    invoke("name-latents", out / "latent", "1=thickness")
    invoke("name-concepts", out / "latent", "1=edge")
    invoke("train", data, "--out", out / "latent-scans", *tiny_flags(size=32), "--keep-patient-pixels")
    invoke("train", data, "--out", out / "plain", *tiny_flags(size=32, latents=0, references="images"))
    invoke("train", write_npz(planted(360), work / "x.npz"), "--out", out / "multi-label", *tiny_flags(size=32))
    invoke("concepts", data, "--model", out / "latent", "--out", out / "patches", "--keep", "--examples")
    three, two = "--labels=across,down,square", "--labels=normal,abnormal"
    for kind, classes, labels in (("weights", 3, three), ("weights-one-logit", 1, two)):
        torch.save(_sparse_resnet(classes), work / "resnet.pth")
        imported(kind, work / "resnet.pth", "--size=32", "--concepts=3", labels)
    imported("onnx", _small_cnn(work / "cnn.onnx", 3), three, "--concepts=3", "--crop=0.9", "--resize=bicubic")
    imported("onnx-one-logit", _small_cnn(work / "cnn.onnx", 1), two, "--concepts=3")
    classifier(work / "linear.onnx", element=TensorProto.UINT8, last="Softmax")
    invoke("import", work / "linear.onnx", "--out", out / "black-box", "--data", data, "--unchecked", three)
    return [each for each in sorted(out.iterdir()) if each.is_dir()]


def _answers(folder, image):
    model = whyserve.load(folder)
    offered = model.description.offers
    everything = {**_EVERYTHING, "methods": offered.methods, "include": offered.include, "samples": 8, "seed": 5}
    everything |= {"latents": [1], "traversal_steps": 2} if model.description.latents else {}
    requests = [("predict", {"include": "input"}), ("explain", {"target": 1}), ("explain", everything)]
    return {
        "description": model.description.model_dump(mode="json"),
        "requests": [
            {"verb": verb, "options": options, "answer": getattr(model, verb)(image, **options).model_dump(mode="json")}
            for verb, options in requests
        ],
    }


def _make_spool(work):
    """A node is stopped with a scan in each state that `SPOOLED` names."""
    model, port = train(spotted(360), spots_recipe(), work / "spots", "spots").folder, free_port()
    (folder := work / "node").mkdir()
    frames = spotted_volume([0, 0, 1, 1, 1, 0])
    with (
        Server([*WHYSERVE, "serve", "--model", model], work / "server") as server,
        Node(folder, server.url, SPOOL_RULES.format(port=port, quiet=0.5)) as node,
    ):
        with archive(port) as stored:
            node.send(series(frames, SPOOLED["delivered"]))
            node.wait_until_empty()
        node.send(series(frames, SPOOLED["results made"]))
        wait_until(lambda: node.metric("retries_total", "destination"))
    with Node(folder, server.url, SPOOL_RULES.format(port=port, quiet=0.5)) as node:
        node.send(series(frames, SPOOLED["due"]))
        node.send(series(frames[2:3], SPOOLED["one view"], Modality="DX"))
        wait_until(lambda: not any(folder.glob("spool/receiving/*")))
    with Node(folder, server.url, SPOOL_RULES.format(port=port, quiet=600)) as node:
        node.send(series(frames, SPOOLED["arriving"]))
        node.send(series(frames, SPOOLED["cut off"])[3:], release=False)
    (folder / "delivered.json").write_text(json.dumps([each.SOPInstanceUID for each in stored]))
    return [folder / "spool", folder / "delivered.json"]


def _pack(path, members):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(path, "w:xz") as packed:
        for name, member in members.items():
            packed.add(member, name, filter=anonymous)


def main():
    assert not run(["git", "status", "--porcelain", "service"], ROOT).stdout, "Commit service/ first."
    commit = run(["git", "rev-parse", "--short=7", "HEAD"], ROOT).stdout.strip()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        (out := work / "record").mkdir()
        (out / "image.png").write_bytes(encode(np.tile(channels_last(bars(2, seed=1).images[1]), (1, 2, 1))[:, :45]))
        for bundle in _make_bundles(work):
            (answers := work / "answers.json").write_text(json.dumps(_answers(bundle, out / "image.png")))
            _pack(out / f"bundle-{bundle.name}.tar.xz", {"bundle": bundle, answers.name: answers})
        _pack(out / "spool.tar.xz", {each.name: each for each in _make_spool(work)})
        shutil.copytree(out, Path(__file__).with_name(commit))


if __name__ == "__main__":
    main()
