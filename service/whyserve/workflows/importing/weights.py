"""ResNet weights to a bundle's files."""

import torch
from torch import Tensor

from whyserve.core.errors import ConfigurationError
from whyserve.model.bundle.architecture import Architecture
from whyserve.model.nets.built_in import BuiltInNetwork
from whyserve.model.nets.cut import last_stage, stages
from whyserve.model.nets.pretrained import load_backbone, read_saved, resnet_state
from whyserve.workflows.importing.feature_layer import describe_layer
from whyserve.workflows.importing.probes import probe_images
from whyserve.workflows.importing.scaling import UNIT
from whyserve.workflows.importing.scores import check_not_regression
from whyserve.workflows.importing.settings import Imported, ImportSettings, unknown_layer
from whyserve.workflows.importing.variants import variant_signs
from whyserve.workflows.training.export import export

# timm's names for them, today's and older ones.
PLAIN_RESNETS = {
    *(f"{prefix}resnet{depth}" for prefix in ("", "tv_", "ssl_", "swsl_") for depth in (18, 50)),
    *("gluon_resnet18_v1b", "gluon_resnet50_v1b"),
}
_USUAL_SIZE = (224, 224)
_UNSURE = (
    "Warning: weights do not say how a network is wired, and these are read as torchvision's plain {}. An "
    "anti-aliased, dilated or Caffe-style one has the same weights, and would give wrong answers. For such a "
    "network, use whyserve.from_torch or ONNX."
)


def import_weights(source: str, settings: ImportSettings, is_known_plain: bool = False) -> Imported:
    if settings.bgr or settings.output_name or settings.output_kind:
        raise ConfigurationError("--bgr, --output-name and --output-kind are for ONNX files only.")
    weights = resnet_state(saved := read_saved(source), source, settings.checkpoint_key)
    if sign := next(variant_signs(saved, source), None):
        raise ConfigurationError(
            f"{source} is not a plain ResNet, though its weights have the same names: {sign}. Build the network and "
            "pass it to whyserve.from_torch, or export it to ONNX."
        )
    is_grey = "conv1.weight" in weights and weights["conv1.weight"].shape[1] == 1
    channels, task = 1 if is_grey else 3, settings.implied_task or "single_label"
    if settings.neighbours > channels:
        raise ConfigurationError(f"--neighbours needs a channel for each slice, and this ResNet takes {channels}.")
    stem = weights.get("conv1.weight", torch.empty(0, 3, 0, 0)).shape
    if len(stem) > 4 or stem[1] not in (1, 3) or settings.stated_axes == 3 or settings.channels not in (None, 1, 3):
        raise ConfigurationError(
            "Only 2-D ResNets of 1 or 3 channels are built in. Pass any other to whyserve.from_torch, or as ONNX."
        )
    known = settings.scaling(channels)
    mean, std, _ = scaling = (known or UNIT).per_channel(channels)
    preprocessing = settings.preprocessing(
        settings.wanted_size(2) or _USUAL_SIZE, 1 if is_grey else settings.channels or 3
    )
    depth = "resnet50" if "layer1.0.conv3.weight" in weights else "resnet18"
    architecture = Architecture(encoder=depth, latents=0, hidden=(), head=())
    head = _classifier(weights, source)
    scores = len(head["0.bias"])
    if single_score := scores == 1 and task == "single_label":
        head = {name: torch.cat([-values, values]) for name, values in head.items()}
    network = BuiltInNetwork(architecture, preprocessing, len(head["0.bias"])).eval()
    load_backbone(network.encoder.backbone, weights, source)
    if head["0.weight"].shape[1] != network.encoder.outputs:
        raise ConfigurationError(
            f"The fc layer in {source} does not take a {depth}'s {network.encoder.outputs} features."
        )
    network.head.load_state_dict(head)
    network.encoder.normalise.set(mean, std)
    with torch.no_grad():
        check_not_regression(network(torch.from_numpy(probe_images(preprocessing)))[:, -scores:].numpy(), settings)
    layers = {each.name: each for each in stages(network.encoder, preprocessing)}
    if settings.layer is not None and settings.layer not in layers:
        raise unknown_layer(settings.layer, list(layers))
    layer = layers[settings.layer] if settings.layer else last_stage(network.encoder, preprocessing)
    return Imported(
        preprocessing=preprocessing,
        task=task,
        classes=len(head["0.bias"]),
        files=export(
            network,
            preprocessing.from_unit(torch.rand(17, *preprocessing.shape, generator=torch.Generator().manual_seed(0))),
        ),
        details={"network": depth, "mean": mean, "std": std},
        labels=settings.labels,
        scaling=scaling,
        knows_scaling=bool(known),
        single_score=single_score,
        architecture=architecture,
        feature_layer=layer,
        notes=(describe_layer(layer, layer.name), *[_UNSURE.format(depth)] * (not is_known_plain)),
    )


def _classifier(weights: dict[str, Tensor], source: str) -> dict[str, Tensor]:
    """The one linear layer under `fc`, as the head's state."""
    names = [name for name in weights if name.startswith("fc.") and name.endswith("weight")]
    if len(names) != 1 or weights[names[0]].ndim != 2:
        raise ConfigurationError(
            f"{source} has {len(names)} layers under fc, and a classifier here has one linear layer. "
            "Export a network with another head to ONNX, or pass it to whyserve.from_torch."
        )
    weight = weights[names[0]]
    bias = weights.get(names[0].removesuffix("weight") + "bias", torch.zeros(len(weight)))
    return {"0.weight": weight, "0.bias": bias}
