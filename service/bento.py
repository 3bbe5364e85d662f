"""The entry points for bentofile.yaml and k8s/. A Bento carries the package's source, not an install of it."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))
# `bentoml serve whyserve:latest` first tries the tag as a module, which may have found another install.
if "whyserve.serving" not in sys.modules:
    sys.modules.pop("whyserve", None)

from whyserve.serving.explainer import Explainer
from whyserve.serving.gateway.service import Gateway
from whyserve.serving.predictor import Predictor

__all__ = ["Explainer", "Gateway", "Predictor"]
