from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.stats import spearmanr

from tests.support import encode, find


@pytest.fixture(scope="module")
def mnist(public_data):
    with np.load(public_data / "mnist.npz") as data:
        return data["test_images"], data["test_labels"]


def test_digits_classifies_the_mnist_test_images_over_http(server, mnist):
    def classify(image):
        return int(server.http.post("/predict?model=digits", content=encode(image)).json()["prediction"]["label"])

    images, labels = mnist
    with ThreadPoolExecutor(8) as pool:
        accuracy = np.mean(list(pool.map(classify, images)) == labels)
    print(f"accuracy over HTTP: {accuracy:.4f} on {len(labels)} images")
    assert accuracy >= 0.975
    assert accuracy == pytest.approx(server.http.get("/models/digits").json()["metrics"]["test"]["accuracy"], abs=3e-4)


def test_the_flow_solver_ranks_pixels_as_scikit_learn_does(digits, mnist):
    def fused(image, solver):
        result = digits.explain(image, preset="full", methods="none", include="none", rbm_solver=solver)
        return find(result, "image_to_prediction", "rbm").values.ravel()

    correlations = [spearmanr(fused(image, "flow"), fused(image, "sklearn"))[0] for image in mnist[0][:20]]
    print(f"Spearman: median {np.median(correlations):.4f}, lowest {min(correlations):.4f}")
    assert np.median(correlations) >= 0.99
