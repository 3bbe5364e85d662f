"""A model on a whyserve server, with the verbs of a local one. A `Path` is a folder."""

import json
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx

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
        key = read_settings().api_key
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {key.get_secret_value()}"} if key else None,
            timeout=_LONGEST_SILENCE_SECONDS,
            follow_redirects=True,
            verify=ssl.create_default_context(),  # the system's authorities, among which a hospital's own is
            limits=httpx.Limits(max_keepalive_connections=0),  # Each call may then reach another replica.
        )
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
            with self._open("/predict", image, options) as response:
                return PredictResult.model_validate_json(response.read())
        except BadOptionError as error:  # The options are valid and the model is named, so this is about the image.
            raise UnfitOptionError(str(error)) from None

    def explain(self, image: bytes | Path, *, progress: Progress = silent, **options: Any) -> ExplainResult:
        """Asks for a streamed answer, so that no proxy closes the connection as idle."""
        with self._open("/explain", image, options, stream.MEDIA_TYPE) as response:
            for line in _lines(response):
                if not stream.is_progress(line):
                    return ExplainResult.model_validate_json(stream.checked(line))
                report = json.loads(line)["progress"]
                progress(report["stage"], report["done"], report["total"])
        raise UnavailableError(f"{self._url} broke off its answer. Retry.")

    def dicom_results(self, image: bytes | Path, **options: Any) -> list[bytes]:
        """The Secondary Capture, the Structured Report and the Segmentation."""
        with self._open("/explain", image, options, multipart.MEDIA_TYPE) as response:
            return multipart.split(response.read())

    def _get(self, path: str, kind: type[Described]) -> Described:
        try:
            with self._open(path) as response:
                return kind.model_validate_json(response.read())
        except ValueError:
            raise UnavailableError(f"{self._url} is not a whyserve gateway. Check the URL.") from None

    @contextmanager
    def _open(
        self, path: str, image: bytes | Path | None = None, options: dict[str, Any] | None = None, accept: str = "*/*"
    ) -> Iterator[httpx.Response]:
        """A GET or, with options, a POST."""
        method, query = ("GET", None) if options is None else ("POST", {"model": self._asked, **options})
        body = zipped(image) if isinstance(image, Path) else image
        headers = {"Content-Type": "application/octet-stream", "Accept": accept}
        try:
            with self._http.stream(method, self._url + path, params=query, content=body, headers=headers) as response:
                if response.status_code == 401:
                    raise ConfigurationError(f"{self._url} needs a valid key. Set WHYSERVE_API_KEY.")
                if not response.is_success:
                    raise error_from(response.status_code, response.read())
                yield response
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UnavailableError(f"{self._url} cannot be reached ({error}). Is the server running?") from None


def _lines(response: httpx.Response) -> Iterator[bytes]:
    """Whole lines only. httpx's own would also break at the Unicode separators that a label may hold."""
    pending = bytearray()
    for data in response.iter_bytes():
        pending += data
        if b"\n" in data:
            *lines, pending = pending.split(b"\n")
            yield from map(bytes, lines)
