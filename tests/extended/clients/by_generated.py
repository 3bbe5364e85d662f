import base64
import io
import sys
from pathlib import Path

from generated import Client, models
from generated.api.default import explain_explain_post, model_models_name_get, models_models_get, predict_predict_post
from generated.types import File

client, image = Client(sys.argv[1]), Path(sys.argv[2]).read_bytes()


def predict(data, model):
    return predict_predict_post.sync(client=client, body=File(io.BytesIO(data)), model=model)


assert predict(image, "digits").prediction.label == "2"
failures = predict(b"", "digits"), predict(b"text", "digits"), predict(image, "absent"), predict(bytes(2**21), "digits")
assert [each.code for each in failures] == ["malformed_input", "not_an_image", "unknown_model", "too_large"]
assert models_models_get.sync(client=client).models[0].name == "digits"
assert model_models_name_get.sync("absent", client=client).status == 404

options = {"model": "digits", "seed": 5, "fusion": "none", "methods": "saliency"}
for body in (
    models.ExplainExplainPostJsonBody(base64.b64encode(image).decode(), **options),
    models.ExplainExplainPostFilesBody(File(io.BytesIO(image), "scan"), **options),
):
    assert explain_explain_post.sync(client=client, body=body).provenance.options["seed"] == 5
    assert explain_explain_post.sync(client=client, body=body, samples=0).status in (400, 422)
