import numpy as np
import pytest
from scipy.stats import spearmanr

import whyserve
from studies.blanking import falls
from tests.processes import WHYSERVE, Server
from tests.support import find


@pytest.fixture(scope="module")
def retina():
    return whyserve.load("retina")


@pytest.fixture(scope="module")
def unseen(held_out):
    return held_out["retina"]


@pytest.fixture(scope="module")
def originals(public_data):
    paths = sorted((public_data / "oct/originals").glob("*/*.jpeg"))
    assert len(paths) == 12
    return paths


def test_the_top_concept_is_named_and_matters_three_times_as_much_as_other_retina(retina, unseen):
    described = retina.description.concepts
    assert all(each.name and each.model_labelled for each in described.items)
    own, other = falls(retina, unseen.select(unseen.balanced_rows(60, 0))).mean(0)
    assert own >= 3 * other > 0


def test_the_default_server_classifies_and_explains_original_jpegs(originals, tmp_path):
    with Server([*WHYSERVE, "serve"], tmp_path) as server:
        assert [each["name"] for each in server.http.get("/models").json()["models"]] == ["brain", "digits", "retina"]
        answers = [server.http.post("/predict?model=retina", content=path.read_bytes()).json() for path in originals]
        explained = server.http.post("/explain?model=retina", content=originals[0].read_bytes()).json()
    right = sum(
        answer["prediction"]["label"] == path.parent.name for answer, path in zip(answers, originals, strict=True)
    )
    print(f"originals: {right} of 12 right; explanation: {explained['provenance']['timings']}")
    assert right >= 10
    assert len(explained["attributions"]) == 36
    assert explained["concepts"]["items"][0]["name"] == "bright tissue under the retina"


def test_the_flow_solver_ranks_pixels_as_scikit_learn_does_at_128_px(retina, originals):
    def fused(image, solver):
        result = retina.explain(image, preset="full", methods="none", include="none", rbm_solver=solver)
        return find(result, "image_to_prediction", "rbm").values.ravel()

    correlations = [spearmanr(fused(path, "flow"), fused(path, "sklearn"))[0] for path in originals[::3]]
    print(f"Spearman: median {np.median(correlations):.4f}, lowest {min(correlations):.4f}")
    assert np.median(correlations) >= 0.99
