"""The entry point that bentofile.yaml names. A Bento carries the package's source, not an install of it."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

from whyserve.serving.gateway import Gateway

__all__ = ["Gateway"]
