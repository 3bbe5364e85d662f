"""Batches, and what a notebook does with a result."""

import pickle

import matplotlib
import nbclient
import nbformat
import numpy as np
import pydicom
import pytest
import torch
from matplotlib import pyplot
from PIL import Image

import whyserve
from tests.files import dicom
from tests.support import EXAMPLES, ROOT, assert_same_map
from whyserve.core.errors import MalformedInputError

matplotlib.use("Agg")

PIXELS = np.stack([np.asarray(Image.open(path).convert("L")) for path in EXAMPLES])
QUICK = {"methods": "occlusion", "fusion": "none", "latents": 1}


@pytest.mark.parametrize(
    "batch",
    [
        lambda: EXAMPLES,
        lambda: (path.read_bytes() for path in EXAMPLES),
        lambda: np.array([str(path) for path in EXAMPLES]),
        lambda: PIXELS[..., None],
        lambda: torch.tensor(PIXELS[:, None] / 255).requires_grad_(),
        lambda: (Image.open(EXAMPLES[0]), torch.tensor(PIXELS[1]), str(EXAMPLES[2])),
    ],
    ids=["paths", "generator", "array of names", "array", "tensor", "mixed"],
)
def test_a_batch_gives_each_images_own_answer_in_order(digits, batch):
    for result, path in zip(digits.predict(batch()), EXAMPLES, strict=True):
        np.testing.assert_allclose(result.prediction.logits, digits.predict(path).prediction.logits, atol=1e-4)


def test_one_tensor_is_one_image_and_a_long_or_empty_batch_is_whole(digits):
    assert digits.predict(torch.tensor(PIXELS[:1]).to(torch.bfloat16) / 255).prediction.label == "2"
    assert [each.prediction.label for each in digits.predict(EXAMPLES * 13)] == ["2", "3", "7"] * 13
    assert digits.predict([]) == []


def test_a_result_equals_the_same_one_from_json(digits):
    result = digits.predict(EXAMPLES[0])
    assert whyserve.PredictResult.model_validate_json(result.model_dump_json()) == result
    assert result != digits.predict(EXAMPLES[1])


@pytest.mark.parametrize(("verb", "options"), [("predict", {}), ("explain", QUICK)])
def test_a_bad_image_is_one_row_of_its_batch(digits, tmp_path, verb, options):
    (tmp_path / "empty.png").touch()
    batch = [tmp_path / "empty.png", EXAMPLES[0], tmp_path / "absent.png", torch.randn(32, 32), EXAMPLES[1]]
    results = getattr(digits, verb)(batch, **options)
    table = results.to_dataframe()
    assert (list(table.label.dropna()), list(table.error.isna())) == (["2", "3"], [False, True, False, False, True])
    assert [each.error and each.error.code for each in results[:2]] == ["malformed_input", None]
    assert ("is empty" in table.error[0], "No such file" in table.error[2], "floats in" in table.error[3]) == (
        True,
    ) * 3
    with pytest.raises(MalformedInputError, match="is empty"):
        _ = results[0].prediction


def test_a_batch_of_explanations_becomes_a_table_even_once_sorted(digits):
    results = digits.explain([*EXAMPLES[:2], PIXELS[2]], **QUICK)
    assert_same_map(results[1].attributions[0].values, digits.explain(EXAMPLES[1], **QUICK).attributions[0].values)
    results.reverse()
    table = results.to_dataframe()
    assert table.file.fillna("").tolist() == ["", str(EXAMPLES[1]), str(EXAMPLES[0])]
    assert table.label.tolist() == table.target.tolist() == ["7", "3", "2"]
    assert table["p(3)"][1] == table.probability[1] == results[1].prediction.probabilities["3"]


def test_a_saved_figure_is_the_one_that_the_server_sends(digits, server, tmp_path):
    params, accept = {"model": "digits", "include": "scores", **QUICK}, {"accept": "image/png"}
    sent = server.http.post("/explain", params=params, content=EXAMPLES[0].read_bytes(), headers=accept)
    pixels = PIXELS[0].copy()
    result = digits.explain(pixels, **QUICK)
    pixels[:] = 0
    result.save(tmp_path / "new/report.PNG")
    assert (tmp_path / "new/report.PNG").read_bytes() == result._repr_png_() == sent.content


def test_the_suffix_picks_the_format_and_a_pickle_leaves_the_file_behind(digits, tmp_path):
    (tmp_path / "scan.dcm").write_bytes(dicom(PIXELS[0]))
    result = digits.explain(tmp_path / "scan.dcm", **QUICK)
    (tmp_path / "scan.dcm").unlink()
    for name in ("a.dcm", "a.json", "a.npz", "folder"):
        result.save(tmp_path / name)
    assert pydicom.dcmread(tmp_path / "a.dcm").StudyInstanceUID == "1.2.3"
    assert (
        (tmp_path / "a.json").read_text() == (tmp_path / "folder/result.json").read_text() == result.model_dump_json()
    )
    assert_same_map(np.load(tmp_path / "a.npz")["image_to_prediction/occlusion"], result.attributions[0].values)
    for name, cause in (("a.jpg", r"none of .*\.png"), ("a.gif", "Add them to 'include'")):
        with pytest.raises(whyserve.WhyserveError, match=cause):
            result.save(tmp_path / name)
    pickled = pickle.dumps(result)
    assert b"DICM" not in pickled
    with pytest.raises(whyserve.WhyserveError, match="was pickled"):
        pickle.loads(pickled).plot()


def test_plots_show_each_map_and_keep_a_label_as_text(digits):
    result = digits.explain(EXAMPLES[0], methods="grad_cam,occlusion", fuse="saliency,image", latents=0)
    assert [axes.get_title() for axes in result.plot().axes] == [
        "Concepts",
        "Combined (rbm of 2 maps)",
        "Regions (grad_cam)",
        "Covered up (occlusion)",
    ]
    label, predicted = r"$\nothing{$", digits.predict(EXAMPLES[0])
    for each in (result, predicted):
        each.prediction.label, each.prediction.probabilities = label, {label: 0.75, "2": 0.25}
        (figure := each.plot()).canvas.draw()
    assert [bar.get_width() for bar in figure.axes[0].patches] == [0.25, 0.75]
    pyplot.close("all")


@pytest.mark.extended
def test_the_example_notebook_runs_and_is_stored_without_outputs(tmp_path):
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    nbclient.NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [kind for cell in notebook.cells for output in cell.get("outputs", ()) for kind in output.get("data", ())]
    assert (shown.count("image/png"), shown.count("text/html")) == (3, 1)
    assert whyserve.load(tmp_path / "runs/notebook/shapes").description.task == "multi_label"
