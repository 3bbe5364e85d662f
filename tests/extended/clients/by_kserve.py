import asyncio
import sys
from pathlib import Path

import httpx
import kserve
import numpy as np
import pytest
import yaml

url, files = sys.argv[1], [Path(each).read_bytes() for each in sys.argv[2:]]


async def main():
    client = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2"))

    async def infer(values, datatype, binary=True):
        image = kserve.InferInput("image", list(values.shape), datatype)
        image.set_data_from_numpy(values, binary_data=binary)
        response = await client.infer(url, kserve.InferRequest("digits", [image]), model_name="digits")
        return {each.name: each.as_numpy() for each in response.outputs}

    assert await client.is_server_live(url)
    assert await client.is_server_ready(url)
    assert await client.is_model_ready(url, "digits")
    assert (await infer(np.array(files, object), "BYTES"))["probabilities"].argmax(1).tolist() == [2, 3, 7]
    assert (await infer(np.zeros((2, 1, 32, 32), np.float32), "FP32", binary=False))["logits"].shape == (2, 10)
    with pytest.raises(httpx.HTTPStatusError, match="The data is not a DICOM"):
        await infer(np.array([b"text"], object), "BYTES")


asyncio.run(main())
example = yaml.safe_load((Path(__file__).parents[3] / "k8s/examples/inference-service.yaml").read_text())
assert example["spec"].keys() <= set(kserve.V1beta1InferenceServiceSpec.attribute_map.values())
assert example["spec"]["predictor"].keys() <= set(kserve.V1beta1PredictorSpec.attribute_map.values())
