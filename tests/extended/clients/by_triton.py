import sys
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

client = triton.InferenceServerClient(sys.argv[1].removeprefix("http://"))
files = [Path(each).read_bytes() for each in sys.argv[2:]]


def infer(values, datatype, model="digits", **options):
    image = triton.InferInput("image", list(values.shape), datatype).set_data_from_numpy(values)
    return client.infer(model, [image], **options)


assert (client.is_server_live(), client.is_server_ready(), client.is_model_ready("digits")) == (True, True, True)
assert not client.is_model_ready("absent")
(version,) = client.get_model_metadata("digits")["versions"]
for options in ({}, {"request_compression_algorithm": "gzip"}, {"model_version": version, "timeout": 10**6}):
    result = infer(np.array(files, object), "BYTES", **options)
    assert result.as_numpy("label").tolist() == [b"2", b"3", b"7"]
    assert result.as_numpy("probabilities").argmax(1).tolist() == [2, 3, 7]
assert infer(np.zeros((2, 1, 32, 32), np.float32), "FP32").as_numpy("logits").shape == (2, 10)
with pytest.raises(InferenceServerException, match=r"\[415\] The data is not a DICOM"):
    infer(np.array([b"text"], object), "BYTES")
with pytest.raises(InferenceServerException, match=r"\[404\] There is no model"):
    infer(np.array(files, object), "BYTES", "absent")
