"""A backbone, its pooling and its latents, as a bundle's two graphs."""

from typing import Any

import onnx
import torch
from torch import Tensor, nn

from whyserve.core.errors import ConfigurationError
from whyserve.core.results import Size
from whyserve.model.bundle.manifest import ENCODER, HEAD, FeatureLayer, Lifting
from whyserve.model.nets.lifted import LiftError
from whyserve.model.session import Graph
from whyserve.workflows.importing.feature_layer import find_feature_layer
from whyserve.workflows.importing.lifting import checked_lifting
from whyserve.workflows.importing.probes import probe_images
from whyserve.workflows.training.export import check_graph, to_onnx
from whyserve.workflows.training.pretrained.backbone import Backbone
from whyserve.workflows.training.pretrained.pooling import HEADS, AttentionPooling, Linear

_PATCHES, _SHARES = "patches", "shares"


class PooledEncoder(nn.Module):
    """Images to `projection` of their pooled features. It projects each patch first, so that its share can be read."""

    def __init__(self, backbone: Backbone, pooling: AttentionPooling, projection: Linear) -> None:
        super().__init__()
        self.backbone, self.pooling = backbone, pooling
        self.attend = nn.Sequential(
            _module(Linear(pooling.hidden[:, -1], pooling.hidden_bias[-1])),
            nn.Tanh(),
            _module(Linear(pooling.heads[-1], torch.zeros(HEADS))),
            nn.Softmax(1),
        )
        # Each head's weights add up to 1, so each patch can carry the bias.
        by_head = projection.weights.unflatten(0, (HEADS, -1)).transpose(0, 1).flatten(1)
        self.score, self._outputs = (
            _module(Linear(by_head, projection.bias.repeat(HEADS) / HEADS)),
            len(projection.bias),
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The output [N, L], the patches' features [N, patches, C], and their shares of it [N, patches, L]."""
        patches = self.pooling.standardise(self.backbone(images))
        scores = self.score(patches).reshape(-1, self.backbone.patches, HEADS, self._outputs)
        shares = (self.attend(patches)[..., None] * scores).sum(2)
        return shares.sum(1), patches, shares


def export_graphs(encoder: PooledEncoder, head: Linear, source: str) -> tuple[dict[str, bytes], dict[str, Any]]:
    """The files, and the fields of the manifest that describe them. Both graphs are checked, as are the gradients."""
    steps, last = encoder.backbone.preprocessing, _module(head)
    images = torch.from_numpy(probes := probe_images(steps))
    try:
        with torch.no_grad():
            model = onnx.load_from_string(to_onnx(encoder.eval(), images, "image", "latent", _PATCHES, _SHARES))
        del model.graph.output[1:]
        graph = model.SerializeToString()
        lifted, nodes, tensors = checked_lifting(graph, probes, latents := Graph(graph)(probes))
        with torch.enable_grad():
            earlier = find_feature_layer(nodes, tensors, lifted.output, steps.size, None)[0][1:]
    except (LiftError, RuntimeError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise ConfigurationError(f"{source} cannot be exported with its gradients: {cause}. Choose another.") from None
    files = {ENCODER: graph, HEAD: to_onnx(last, torch.from_numpy(latents), "latent", "logits")}
    check_graph(graph, lambda batch: encoder(batch)[0], images[:3], ENCODER)
    check_graph(files[HEAD], last, torch.from_numpy(latents), HEAD)
    return files, {
        "lifted": Lifting(relu_only=False),
        "feature_layer": FeatureLayer(name=_PATCHES, layout="tokens", **dict(Size.of(encoder.backbone.grid))),
        "earlier_layers": tuple(earlier),
        "patch_shares": _SHARES,
    }


def check_exportable(backbone: Backbone, source: str) -> None:
    """Refuse a backbone that no bundle can hold, before any time has gone into training."""
    pooling = AttentionPooling(torch.randn(2, 2, backbone.channels), 1)
    projection = Linear(torch.randn(HEADS * backbone.channels, 2), torch.zeros(2))
    export_graphs(PooledEncoder(backbone, pooling, projection), Linear(torch.eye(2), torch.zeros(2)), source)


def _module(linear: Linear) -> nn.Linear:
    module = nn.utils.skip_init(nn.Linear, *linear.weights.shape)
    module.load_state_dict({"weight": linear.weights.T, "bias": linear.bias})
    return module.requires_grad_(False)
