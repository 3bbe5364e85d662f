"""The peer for /predict: one BentoML service that decodes with Pillow and classifies with PyTorch."""

import os

import bentoml
import numpy as np
import torch
from PIL import Image

import whyserve


@bentoml.service(workers=1, logging={"access": {"enabled": False}})
class Plain:
    def __init__(self) -> None:
        model = whyserve.load(os.environ["PLAIN_MODEL"])
        self.device, self.size = os.environ["WHYSERVE_DEVICE"], model.preprocessing.size
        self.network = torch.nn.Sequential(model.encoder, model.head).to(self.device)

    @bentoml.api  # type: ignore[untyped-decorator]
    def predict(self, image: Image.Image) -> dict[str, dict[str, list[float]]]:
        grey = image.convert("L").resize([*self.size[::-1]], Image.Resampling.LANCZOS)
        with torch.inference_mode():
            logits = self.network(torch.tensor(np.asarray(grey), device=self.device)[None, None] / 255)[0]
        return {"prediction": {"logits": logits.tolist(), "probabilities": logits.softmax(0).tolist()}}
