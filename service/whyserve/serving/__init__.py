"""The three BentoML services: the gateway, the predictor and the explainer."""

import os

# BentoML reports usage unless this is exactly "True".
os.environ.setdefault("BENTOML_DO_NOT_TRACK", "True")

# Holds the process id of the `whyserve serve` that started a server.
LAUNCHER_VARIABLE = "_WHYSERVE_LAUNCHER"
