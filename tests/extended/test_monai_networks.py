"""MONAI's 3-D DenseNet-121 and ResNet-10, against their own pipeline and Captum."""

import pytest
import torch
from monai.networks import nets

import whyserve
from tests.measured import write
from tests.test_3d_models import LABELS, assert_like_captum, pipeline, settled
from tests.volumetric import AFFINE, ct


def densenet_121():
    network = nets.DenseNet121(spatial_dims=3, in_channels=1, out_channels=2)
    return network, network.class_layers.relu, (64, 32, 32)


def resnet_10():
    network = nets.resnet10(spatial_dims=3, n_input_channels=1, num_classes=2)
    return network, network.layer4, (32, 32, 16)


@pytest.mark.parametrize("build", [densenet_121, resnet_10])
def test_they_give_their_own_probabilities_and_captums_maps(build, tmp_path):
    torch.manual_seed(0)
    network, layer, size = build()
    for module in settled(network, size).modules():
        module.inplace = False
    model = whyserve.from_torch(network, size=size, channels=1, labels=LABELS, preprocess=pipeline(size))
    # Rounding tips ReLUs along the path: in double precision, Captum's own integrated gradients move by up to 0.03.
    assert_like_captum(model, network, layer, write(ct(), AFFINE, tmp_path, "nii.gz"), size, rounding=0.03)
