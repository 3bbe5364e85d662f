"""A model on a whyserve server, with the verbs of a local one. A `Path` is a folder."""

import http.client
import json
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

from whyserve.core import stream
from whyserve.core.errors import BadOptionError, ConfigurationError, UnavailableError, UnfitOptionError
from whyserve.core.options import PredictOptions
from whyserve.core.problem import error_from
from whyserve.core.results import ExplainResult, PredictResult
from whyserve.core.settings import read_settings
from whyserve.core.types import Progress, silent
from whyserve.explain.description import ModelDescription, ModelList
from whyserve.images.dicom import multipart
from whyserve.images.volumes.members import zipped
from whyserve.model.bundle.registry import choose, with_prefix

Described = TypeVar("Described", ModelList, ModelDescription)

_LONGEST_SILENCE_SECONDS = 3600


class RemoteModel:
    def __init__(self, url: str, model: str | None) -> None:
        if urlsplit(url).scheme not in ("http", "https"):
            raise ConfigurationError("The URL must start with http:// or https://.")
        self._url = url.rstrip("/")
        self._key = read_settings().api_key
        listing = self._get("/models", ModelList)
        served = {description.name: description for description in listing.models}
        name, prefix = choose(model, served, listing.default)
        self.description: ModelDescription = served[name]
        self._asked = name
        if prefix is not None:
            version = with_prefix(name, prefix, self.description.versions)
            if version != self.description.version:
                self.description = self._get(f"/models/{name}@{version}", ModelDescription)
            self.pin()

    def pin(self) -> None:
        """Keep to the version in `description`, whatever the server is given later."""
        self._asked = f"{self.description.name}@{self.description.version}"

    def predict(self, image: bytes | Path, **options: Any) -> PredictResult:
        PredictOptions.parse(options)
        try:
            with self._open(f"/predict?{self._query(options)}", image) as response:
                return PredictResult.model_validate_json(response.read())
        except BadOptionError as error:  # The options are valid and the model is named, so this is about the image.
            raise UnfitOptionError(str(error)) from None

    def explain(self, image: bytes | Path, *, progress: Progress = silent, **options: Any) -> ExplainResult:
        """By the streamed answer, which no proxy takes for idle."""
        with self._open(f"/explain?{self._query(options)}", image, stream.MEDIA_TYPE) as response:
            for line in response:
                if not line.endswith(b"\n"):
                    break
                if not stream.is_progress(line):
                    return ExplainResult.model_validate_json(stream.checked(line))
                report = json.loads(line)["progress"]
                progress(report["stage"], report["done"], report["total"])
        raise UnavailableError(f"{self._url} broke off its answer. Retry.")

    def dicom_results(self, image: bytes | Path, **options: Any) -> list[bytes]:
        """The Secondary Capture, the Structured Report and the Segmentation."""
        with self._open(f"/explain?{self._query(options)}", image, multipart.MEDIA_TYPE) as response:
            return multipart.split(response.read())

    def _get(self, path: str, kind: type[Described]) -> Described:
        try:
            with self._open(path, None) as response:
                return kind.model_validate_json(response.read())
        except ValueError:
            raise UnavailableError(f"{self._url} is not a whyserve gateway. Check the URL.") from None

    def _query(self, options: dict[str, Any]) -> str:
        return urlencode({"model": self._asked, **options})

    @contextmanager
    def _open(self, path: str, body: bytes | Path | None, accept: str = "*/*") -> Iterator[http.client.HTTPResponse]:
        headers = {"Content-Type": "application/octet-stream", "Accept": accept}
        request = urllib.request.Request(self._url + path, zipped(body) if isinstance(body, Path) else body, headers)
        if self._key:
            request.add_unredirected_header("Authorization", f"Bearer {self._key.get_secret_value()}")
        try:
            with urllib.request.urlopen(request, timeout=_LONGEST_SILENCE_SECONDS) as response:
                yield response
        except urllib.error.HTTPError as error:
            with error:
                if error.code == 401:
                    raise ConfigurationError(f"{self._url} needs a valid key. Set WHYSERVE_API_KEY.") from None
                raise error_from(error.code, error.read()) from None
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise UnavailableError(f"{self._url} cannot be reached ({cause}). Is the server running?") from None
