"""A foreign graph's image input and its scores, and the refusal of graphs that are no 2-D classifier."""

import onnx
from onnx import TensorProto

from whyserve.core.errors import ConfigurationError
from whyserve.images.preprocessing import spelt
from whyserve.workflows.importing.adapter import GraphInput
from whyserve.workflows.importing.settings import ImportSettings

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)


def three_dimensional() -> ConfigurationError:
    return ConfigurationError("This is a 3-D network: it takes a volume, and whyserve explains 2-D images.")


def bag_of_tiles() -> ConfigurationError:
    return ConfigurationError(
        "This network gives one answer for a bag of tiles, as in multiple-instance learning, and whyserve classifies "
        "one image at a time. Import its classifier of single tiles, if it has one."
    )


def regression(evidence: str) -> ConfigurationError:
    return ConfigurationError(
        f"This looks like a regression model: {evidence}. whyserve serves classifiers, and would turn its value into "
        "a probability. If the score is a logit, say so with two --labels or with --task."
    )


def several_inputs(names: list[str]) -> ConfigurationError:
    return ConfigurationError(
        f"The network has {len(names)} inputs ({', '.join(names)}), and a request brings only an image. "
        "Wrap it in one that takes the image alone."
    )


def check_scores(shape: tuple[int, ...]) -> None:
    """`shape` is the output's, less its batch axis."""
    if sum(side != 1 for side in shape) > 1:
        raise ConfigurationError(
            f"The network gives {' x '.join(map(str, shape))} values for an image, as one for segmentation or "
            "detection does. A classifier gives one score per class."
        )


def image_input(model: onnx.ModelProto, settings: ImportSettings) -> GraphInput:
    weights = {each.name for each in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in weights]
    if len(inputs) != 1:
        raise several_inputs([each.name for each in inputs])
    tensor = inputs[0].type.tensor_type
    sizes = [dimension.dim_value if dimension.dim_value > 0 else None for dimension in tensor.shape.dim]
    if len(sizes) == 5:
        kernels = (each for node in model.graph.node for each in node.attribute if each.name == "kernel_shape")
        has_tiles = {len(each.ints) for each in kernels} == {2} and {sizes[2], sizes[4]} & {1, 3}
        raise bag_of_tiles() if has_tiles else three_dimensional()
    if len(sizes) != 4 or tensor.elem_type not in (*_FLOATS, TensorProto.UINT8):
        raise ConfigurationError(
            "The graph's input is not an image: [N, C, H, W] or [N, H, W, C], float or uint8. A model that takes "
            "features, such as those of a bag of tiles, cannot be served."
        )
    kinds = (1, 3, settings.neighbours)
    channels_last = sizes[3] in kinds and sizes[1] not in kinds
    own: list[int | None] = [sizes[3], sizes[1], sizes[2]] if channels_last else sizes[1:]
    given = (settings.channels, *(settings.size or (None, None)))
    for flag, at in (("--channels", slice(1)), ("--size", slice(1, 3))):
        if any(mine and theirs and mine != theirs for mine, theirs in zip(own[at], given[at], strict=True)):
            raise ConfigurationError(
                f"{flag} is {spelt(given[at])}, but the graph fixes it at {spelt(own[at])}. Leave it out."
            )
    wanted = (
        settings.channels or (settings.neighbours > 1 and settings.neighbours),
        *(settings.wanted_size or (None, None)),
    )
    channels, height, width = (mine or theirs for mine, theirs in zip(own, wanted, strict=True))
    if not height or not width or not channels:
        raise ConfigurationError(
            f"The graph does not fix its input's shape. Pass {'--size' if channels else '--channels'}."
        )
    if channels not in kinds:
        raise ConfigurationError(
            f"The graph takes {channels} channels. Those can be grey, RGB, or adjacent slices with --neighbours."
        )
    return GraphInput(inputs[0].name, tensor.elem_type, sizes[0], channels, height, width, channels_last)


def scores_output(model: onnx.ModelProto, wanted: str | None) -> str:
    floats = [each.name for each in model.graph.output if each.type.tensor_type.elem_type in _FLOATS]
    if not floats:
        raise ConfigurationError(
            "The graph has no float output. It gives a label or a segmentation mask, and explanations need scores."
        )
    if len(names := [name for name in floats if wanted in (None, name)]) != 1:
        raise ConfigurationError(
            f"Choose the class scores with --output-name. The graph's float outputs are: {', '.join(floats)}."
        )
    return names[0]
