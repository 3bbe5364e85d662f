"""`whyserve.connect`: a model on a whyserve server, with the verbs of a local one."""

import json
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
from tenacity import Retrying

from whyserve.api.results import Explanation, Failure, Predicted
from whyserve.api.uploads import request_of
from whyserve.api.verbs import Sources, Verbs, attempted
from whyserve.core import stream
from whyserve.core.errors import BadOptionError, BusyError, ConfigurationError, UnavailableError, UnfitOptionError
from whyserve.core.options import ExplainOptions, PredictOptions
from whyserve.core.problem import error_from
from whyserve.core.results import ExplainResult
from whyserve.core.retrying import retrying
from whyserve.core.settings import read_settings
from whyserve.core.types import Progress
from whyserve.explain.description import ModelDescription, ModelList
from whyserve.explain.planning import label_of, read_options, with_defaults
from whyserve.images.dicom import multipart
from whyserve.images.volumes.reading import read_scan
from whyserve.images.volumes.volume import Frame
from whyserve.model.bundle.registry import choose, with_prefix
from whyserve.render.original import Original

Described = TypeVar("Described", ModelList, ModelDescription)
T = TypeVar("T")

_PATIENCE_SECONDS, _LONGEST_SILENCE_SECONDS = 20, 3600  # for a connection or a listing, and for work
_BUSY_PAUSES_SECONDS = (1, 1, 2, 4, 8, 15)


def connect(url: str, model: str | None = None, key: str | None = None) -> "RemoteModel":
    """A served model, by its name or as NAME@VERSION. The key is by default that in WHYSERVE_API_KEY."""
    return RemoteModel(url, model, key)


class RemoteModel(Verbs):
    """From `whyserve.connect`. Threads may share it. A server that is busy is asked again, for half a minute."""

    def __init__(self, url: str, model: str | None, key: str | None = None) -> None:
        if urlsplit(url).scheme not in ("http", "https"):
            raise ConfigurationError("The URL must start with http:// or https://.")
        self._url, self._settings = url.rstrip("/"), read_settings()
        key = (key or (self._settings.api_key.get_secret_value() if self._settings.api_key else "")).strip()
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {key}"} if key else None,
            timeout=httpx.Timeout(_LONGEST_SILENCE_SECONDS, connect=_PATIENCE_SECONDS),
            follow_redirects=True,
            verify=ssl.create_default_context(),  # the system's authorities, among which a hospital's own is
            limits=httpx.Limits(max_keepalive_connections=0),  # Each call may then reach another replica.
        )
        listing = self._get("/models", ModelList)
        served = {description.name: description for description in listing.models}
        self.name, prefix = choose(model, served, listing.default)
        self._described, self._asked = served[self.name], self.name
        if prefix is not None:
            self._asked += f"@{with_prefix(self.name, prefix, self._described.versions)}"
            self._described = self._get(f"/models/{self._asked}", ModelDescription)
        self.version, self.labels = self._described.version, tuple(self._described.labels)
        self.preprocessing = self._described.input.preprocessing()

    def __repr__(self) -> str:
        return f"<whyserve.RemoteModel {self.name} {self.version}>"

    @property
    def description(self) -> ModelDescription:
        return self._described.model_copy(deep=True)

    def pin(self) -> None:
        """Keep to `version`, whatever the server is given later."""
        self._asked = f"{self.name}@{self.version}"

    def dicom_results(self, source: Any, **options: Any) -> list[bytes]:
        """The Secondary Capture, the Structured Report and the Segmentation."""
        parsed = ExplainOptions.parse(options)
        return self._post("/explain", source, parsed, lambda each: multipart.split(each.read()), multipart.MEDIA_TYPE)

    def _predictions(self, sources: Sources, options: PredictOptions) -> Iterator[Predicted | Failure]:
        read_options(options, self.preprocessing, self._settings)
        label_of(options.normal, self._described, "normal")

        def predict(source: Any) -> Predicted:
            try:
                return self._post("/predict", source, options, lambda each: Predicted.model_validate_json(each.read()))
            except BadOptionError as error:  # The options are valid and the model is named, so this is about the image.
                raise UnfitOptionError(str(error)) from None

        return (attempted(predict, each) for each in sources)

    def _explanations(
        self, sources: Sources, options: ExplainOptions, progress: Progress
    ) -> Iterator[Explanation | Failure]:
        steps, described = self.preprocessing, self._described
        how_to_read = read_options(options, steps, self._settings)

        def result_in(response: httpx.Response) -> ExplainResult:
            for line in _lines(response):
                if not stream.is_progress(line):
                    return ExplainResult.model_validate_json(stream.checked(line))
                report = json.loads(line)["progress"]
                progress(report["stage"], report["done"], report["total"])
            raise UnavailableError(f"{self._url} broke off its answer. Retry.")

        def explain(source: Any) -> Explanation:
            # A server sends none of the scan's pixels back, so the frame to draw on is decoded here.
            scan = read_scan(source, how_to_read)
            # The answer is streamed, so that no proxy closes the connection as idle.
            result = self._post("/explain", source, options, result_in, stream.MEDIA_TYPE)
            original = Original.of(
                scan if isinstance(scan, Frame) else scan.frame(result.frame or 0), steps, how_to_read
            )
            return Explanation.of(
                result, original, steps, with_defaults(options, described, described.offers, described.standard)
            )

        return (attempted(explain, each) for each in sources)

    def _post(
        self,
        path: str,
        source: Any,
        options: PredictOptions | ExplainOptions,
        read: Callable[[httpx.Response], T],
        accept: str = "*/*",
    ) -> T:
        given = {name: as_text(value) for name, value in options.model_dump(exclude_unset=True).items()}
        how_to_read = read_options(options, self.preprocessing, self._settings)
        request = request_of(source, {"model": self._asked, **given}, self.preprocessing, how_to_read)
        request["headers"]["Accept"] = accept

        def attempt() -> T:
            with self._open("POST", path, **request) as response:
                return read(response)

        return retrying(Retrying, BusyError, _BUSY_PAUSES_SECONDS)(attempt)

    def _get(self, path: str, kind: type[Described]) -> Described:
        try:
            with self._open("GET", path, timeout=_PATIENCE_SECONDS) as response:
                return kind.model_validate_json(response.read())
        except ValueError:
            raise UnavailableError(f"{self._url} is not a whyserve gateway. Check the URL.") from None

    @contextmanager
    def _open(self, method: str, path: str, **arguments: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, self._url + path, **arguments) as response:
                if response.status_code == 401:
                    raise ConfigurationError(f"{self._url} needs a valid key. Set WHYSERVE_API_KEY.")
                if not response.is_success:
                    raise error_from(response.status_code, response.read())
                yield response
        except httpx.LocalProtocolError:  # Its message would quote the key.
            raise ConfigurationError(
                "The key has characters that a header cannot hold. Check WHYSERVE_API_KEY."
            ) from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UnavailableError(f"{self._url} cannot be reached ({error}). Is the server running?") from None


def as_text(value: Any) -> str:
    """An option's value, as a query spells it."""
    return ",".join(map(str, value)) or "none" if isinstance(value, list | tuple) else str(value)


def _lines(response: httpx.Response) -> Iterator[bytes]:
    """Whole lines only. httpx's own would also break at the Unicode separators that a label may hold."""
    pending = bytearray()
    for data in response.iter_bytes():
        pending += data
        if b"\n" in data:
            *lines, pending = pending.split(b"\n")
            yield from map(bytes, lines)
