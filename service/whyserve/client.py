"""A model on a whyserve server, with the verbs of a local one."""

import http.client
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import urlencode, urlsplit

from whyserve.bundle.shelf import choose
from whyserve.description import ModelDescription, ModelList
from whyserve.errors import ConfigurationError, UnavailableError
from whyserve.progress import Progress, silent
from whyserve.schema.problem import error_from
from whyserve.schema.results import ExplainResult, PredictResult

_TIMEOUT_SECONDS = 3600


class RemoteModel:
    def __init__(self, url: str, model: str | None) -> None:
        if urlsplit(url).scheme not in ("http", "https"):
            raise ConfigurationError("The URL must start with http:// or https://.")
        self._url = url.rstrip("/")
        try:
            listing = ModelList.model_validate_json(self._send("/models", None))
        except ValueError:
            raise UnavailableError(f"{self._url} is not a whyserve gateway. Check the URL.") from None
        served = {description.name: description for description in listing.models}
        self.description: ModelDescription = served[choose(model, served, listing.default)]

    def predict(self, image: bytes, **options: Any) -> PredictResult:
        return PredictResult.model_validate_json(self._send(f"/predict?{self._query(options)}", image))

    def explain(self, image: bytes, *, progress: Progress = silent, **options: Any) -> ExplainResult:
        progress("Waiting for the server", 0, 1)
        return ExplainResult.model_validate_json(self._send(f"/explain?{self._query(options)}", image))

    def _query(self, options: dict[str, Any]) -> str:
        return urlencode({"model": self.description.name, **options})

    def _send(self, path: str, body: bytes | None) -> bytes:
        request = urllib.request.Request(self._url + path, body, {"Content-Type": "application/octet-stream"})
        try:
            with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
                return response.read()
        except urllib.error.HTTPError as error:
            with error:
                raise error_from(error.code, error.read()) from None
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise UnavailableError(f"{self._url} cannot be reached ({cause}). Is the server running?") from None
