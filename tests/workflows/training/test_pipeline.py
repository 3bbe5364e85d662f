import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import whyserve
from tests.processes import WHYSERVE, environment, run, wait_until
from tests.support import bars, channels_last, spots_recipe, spotted, tiny_flags, tiny_recipe, write_folders
from whyserve.core.errors import BundleError, ConfigurationError, DataError
from whyserve.core.types import silent
from whyserve.images.preprocessing import Preprocessing
from whyserve.model.bundle.manifest import CARD, FILES, MANIFEST
from whyserve.workflows.training import export
from whyserve.workflows.training.fit import fit_encoder, new_network
from whyserve.workflows.training.pipeline import train


def test_a_trained_model_classifies_unseen_images(tiny, tiny_folder):
    unseen = bars(30, seed=5)
    predicted = [tiny.predict(channels_last(image)).prediction.index for image in unseen.images]
    assert np.mean(predicted == unseen.labels) >= 0.9
    assert {path.name for path in tiny_folder.iterdir()} == {MANIFEST, *FILES} - {
        "baseline.safetensors"
    }  # too few scans
    assert "not a medical device" in (tiny_folder / CARD).read_text()
    assert json.loads((tiny_folder / MANIFEST).read_text())["metrics"]["test"]["images"] == 18


@pytest.mark.parametrize(("size", "channels"), [(32, 1), (47, 3), (256, 1)])
def test_any_size_trains_exports_and_decodes(tmp_path, size, channels):
    data = bars(9, size, channels)
    recipe = tiny_recipe(size=size, max_steps=2)
    model = whyserve.load(train(data, recipe, tmp_path / "out", "out", keep_patient_pixels=True).folder)
    result = model.explain(data.images[0], methods="none", fusion="none", include="traversals,input", latents=0)
    assert result.traversals[0].images.shape == (7, channels, size, size)
    logits = model.head(model.encoder(torch.tensor(result.input)[None]))[0]
    np.testing.assert_allclose(result.prediction.logits, logits, atol=1e-4)
    stored = (model.references * 255).round().byte().numpy()
    assert all((reference == data.images).all((1, 2, 3)).any() for reference in stored)


@pytest.mark.extended
def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(tmp_path):
    data = write_folders(bars(30), tmp_path / "data")

    def command(out):
        return [*WHYSERVE, "train", data, "--out", tmp_path / out, "--name", "same", *tiny_flags(epochs=50, zoom=0.1)]

    with subprocess.Popen(command("broken"), env=environment(WHYSERVE_DEVICE="cpu")) as process:
        wait_until(lambda: process.poll() is not None or (tmp_path / "broken.checkpoint/state.pt").exists())
        process.kill()
    assert not (tmp_path / "broken").exists()
    resumed = run(command("broken"), WHYSERVE_DEVICE="cpu")
    assert "Resuming from step" in resumed.stderr
    assert "Training the encoder: 100/100" in resumed.stderr
    assert run(command("whole"), WHYSERVE_DEVICE="cpu").returncode == 0
    assert whyserve.load(tmp_path / "broken").version == whyserve.load(tmp_path / "whole").version
    assert not (tmp_path / "broken.checkpoint").exists()


def test_a_checkpoint_of_other_data_other_masks_or_another_recipe_is_kept_and_not_used(tmp_path):
    def interrupt(stage, done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(first := spotted(60), spots_recipe(), tmp_path / "out", "out", progress=interrupt)
    others = (spotted(60, seed=1), replace(first, masks=~first.masks), replace(first, masks=None))
    for data, recipe in (*((each, spots_recipe()) for each in others), (first, spots_recipe(beta=1))):
        with pytest.raises(ConfigurationError, match="other data or another recipe"):
            train(data, recipe, tmp_path / "out", "out")
    assert (tmp_path / "out.checkpoint/state.pt").exists()


def test_one_class_is_refused(tmp_path):
    data = bars(9)
    with pytest.raises(DataError, match="only one class"):
        train(type(data)(data.images, data.labels * 0, ("a",), data.names), tiny_recipe(), tmp_path / "out", "out")


@pytest.mark.parametrize("size", export.CHECKED_BATCH_SIZES)
def test_a_graph_that_is_wrong_at_one_batch_size_is_refused(size):
    layer, inputs = nn.Linear(3, 2), torch.rand(17, 3)
    graph = export.to_onnx(layer, inputs, "in", "out")
    export.check_graph(graph, layer, inputs, "head.onnx")
    with pytest.raises(BundleError, match=f"head.onnx differs .* batch size {size}"):
        export.check_graph(graph, lambda x: layer(x) + 0.01 * (len(x) == size), inputs, "head.onnx")


def test_a_label_stays_text_in_the_model_card(tmp_path):
    data = bars(9)
    data = type(data)(data.images, data.labels, ("<img src=x>", "[a](b)", "c|d"), data.names)
    card = (train(data, tiny_recipe(max_steps=1), tmp_path / "out", "out").folder / CARD).read_text()
    assert r"\<img src=x\>, \[a\](b), c\|d" in card


@pytest.mark.gpu
def test_training_on_a_gpu_gives_a_working_model(tmp_path):
    bundle = train(bars(), tiny_recipe(zoom=0.1), tmp_path / "out", "out", device="cuda")
    assert bundle.manifest.metrics["test"]["accuracy"] > 0.8


def test_the_curves_are_measured_on_both_parts_and_saved_as_a_figure(spots_folder):
    data, recipe = spotted(60), spots_recipe(max_steps=40)
    network = new_network(recipe, Preprocessing.for_pictures(48, channels=1), data, torch.device("cpu"))
    curves = fit_encoder(network, data, recipe, silent, None, validation := spotted(12, seed=1))
    logits = network(torch.tensor(validation.images / 255).float())
    assert [point["step"] for point in curves] == list(range(2, 41, 2))
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor(validation.labels)).item()
    assert curves[-1]["validation loss"] == pytest.approx(expected, rel=1e-4)
    assert Image.open(spots_folder / "training.png").width > 500
