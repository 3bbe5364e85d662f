"""The entry point that bentofile.yaml names. A Bento carries the package's source, not an install of it."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))
# `bentoml serve whyserve:latest` first tries the tag as a module, which may have found another install.
if "whyserve.serving" not in sys.modules:
    sys.modules.pop("whyserve", None)

from whyserve.serving.gateway import Gateway

__all__ = ["Gateway"]
