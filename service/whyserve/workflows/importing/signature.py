"""A foreign graph's image input and its scores, and the refusal of graphs that whyserve cannot serve."""

import onnx
from onnx import TensorProto

from whyserve.core.errors import ConfigurationError
from whyserve.images.preprocessing import spelt
from whyserve.workflows.importing.adapter import GraphInput
from whyserve.workflows.importing.settings import ImportSettings
from whyserve.workflows.input_choices import MOST_CHANNELS

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)


def bag_of_tiles() -> ConfigurationError:
    return ConfigurationError(
        "This network gives one answer for a bag of tiles, as in multiple-instance learning, and whyserve classifies "
        "one image at a time. Import its classifier of single tiles, if it has one."
    )


def regression(evidence: str) -> ConfigurationError:
    return ConfigurationError(
        f"This looks like a regression model: {evidence}. If it is, pass --task regression. If the score is a logit, "
        "say so with two --labels or with another --task."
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
            "detection does. A classifier gives one score per class, and a regression a few values."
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
        if {len(each.ints) for each in kernels} == {2} and {sizes[2], sizes[4]} & {1, 3}:
            raise bag_of_tiles()
    if len(sizes) not in (4, 5) or tensor.elem_type not in (*_FLOATS, TensorProto.UINT8):
        raise ConfigurationError(
            "The graph's input is not an image or a volume: [N, C, (D,) H, W] or [N, (D,) H, W, C], float or uint8. "
            "A model that takes features, such as those of a bag of tiles, cannot be served."
        )
    axes, channels_last = len(sizes) - 2, _has_channels_last(sizes[1], sizes[-1], settings)
    if settings.stated_axes not in (None, axes):
        raise ConfigurationError(
            f"The graph takes {axes}-D images, and --size or the steps are {settings.stated_axes}-D."
        )
    own = [sizes[-1], *sizes[1:-1]] if channels_last else sizes[1:]
    wanted_size = settings.wanted_size(axes) or (None,) * axes
    given = (settings.channels, *(wanted_size if settings.size else (None,) * axes))
    for flag, at in (("--channels", slice(1)), ("--size", slice(1, None))):
        if any(mine and theirs and mine != theirs for mine, theirs in zip(own[at], given[at], strict=True)):
            raise ConfigurationError(
                f"{flag} is {spelt(given[at])}, but the graph fixes it at {spelt(own[at])}. Leave it out."
            )
    wanted = (settings.channels or (settings.neighbours > 1 and settings.neighbours), *wanted_size)
    channels, *size = (mine or theirs or 0 for mine, theirs in zip(own, wanted, strict=True))
    if not (channels and all(size)):
        raise ConfigurationError(
            f"The graph does not fix its input's shape. Pass {'--size' if channels else '--channels'}."
        )
    if channels > MOST_CHANNELS:
        raise ConfigurationError(f"The graph takes {channels} channels, over the limit of {MOST_CHANNELS}.")
    return GraphInput(inputs[0].name, tensor.elem_type, sizes[0], channels, tuple(size), channels_last)


def _has_channels_last(first: int | None, last: int | None, settings: ImportSettings) -> bool:
    """From the axes that could be the channels. Where neither has a usual number, they are the shorter one."""
    usual = (1, 3, settings.neighbours, settings.channels or 1)
    if first in usual or last in usual:
        return first not in usual
    return bool(first and last and last < first)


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
