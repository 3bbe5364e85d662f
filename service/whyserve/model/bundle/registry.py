"""The model registry: the bundles that a server offers, kept in step with the disk, and the choice among them."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from whyserve.core.errors import (
    BadOptionError,
    BundleError,
    ConfigurationError,
    UnknownModelError,
    VersionMissingError,
    WhyserveError,
    quoted,
)
from whyserve.core.settings import Settings
from whyserve.model.bundle.reading import Bundle
from whyserve.model.bundle.watching import FolderWatcher, WatchedFolder

Loaded = TypeVar("Loaded")

# A replaced version stays loaded for the gateways that have yet to switch, and for volumes that are under way.
_KEPT_SECONDS, _MOST_KEPT = 60, 2


@dataclass
class Version(Generic[Loaded]):
    bundle: Bundle
    loaded: Loaded
    written: int  # when its manifest was
    used: float


class Fault(NamedTuple):
    folder: Path
    model: str | None  # where that is known
    version: str | None
    error: WhyserveError


class Registry(Generic[Loaded]):
    """One thread refreshes it, and any may read it: what they read is replaced whole."""

    def __init__(self, settings: Settings, load: Callable[[Bundle], Loaded]) -> None:
        """`load` may raise VersionMissingError, to be asked again at the next refresh."""
        self._load, self._sources, self.default = load, FolderWatcher(settings.models), settings.default_model
        self._serving: dict[Path, Version[Loaded]] = {}
        self.loaded: Mapping[str, Version[Loaded]] = {}  # by version, with those that were replaced
        self.served: Mapping[str, Sequence[Version[Loaded]]] = {}  # by name, the newest first
        self.faults: Sequence[Fault] = []
        self.refresh()
        found = self._sources.known
        for fault in self.faults:
            if not self.served or fault.folder not in found or found[fault.folder].is_named:
                raise fault.error
        try:
            if self.default is not None:
                self.choose(None)
        except WhyserveError as error:
            raise ConfigurationError(f"WHYSERVE_DEFAULT_MODEL names no model. {error}") from None

    def refresh(self) -> None:
        """Load what is new or has changed. A folder whose bundle is broken keeps the one that it had."""
        serving, faults, loaded = {}, [], dict(self.loaded)
        for folder, source in self._sources.scan().items():
            error = self._take_up(source, loaded)
            if current := self._serving.get(folder) if error or not source.bundle else loaded[source.bundle.version]:
                serving[folder] = current
            if error:
                known = source.bundle or (current.bundle if current else None)
                name, stated = known.manifest.name if known else None, source.bundle.version if source.bundle else None
                faults.append(Fault(folder, name, stated, error))
        served: dict[str, list[Version[Loaded]]] = {each.bundle.manifest.name: [] for each in serving.values()}
        versions = {each.bundle.version: each for each in serving.values()}
        for version in sorted(versions.values(), key=lambda each: each.written):
            served[version.bundle.manifest.name].insert(0, version)
        for version in self._serving.values():
            version.used = time.monotonic()
        self.loaded = versions | _still_wanted([each for key, each in loaded.items() if key not in versions])
        self._serving, self.served, self.faults = serving, served, faults

    def choose(self, asked: str | None) -> Version[Loaded]:
        served = self.served
        name, prefix = choose(asked, served, self.default)
        if prefix is None:
            return served[name][0]
        versions = {each.bundle.version: each for each in served[name]}
        return versions[with_prefix(name, prefix, versions)]

    def find(self, version: str) -> Version[Loaded] | None:
        """A loaded version. Asking for one that has been replaced keeps it loaded for longer."""
        if found := self.loaded.get(version):
            found.used = time.monotonic()
        return found

    def _take_up(self, source: WatchedFolder, loaded: dict[str, Version[Loaded]]) -> WhyserveError | None:
        if source.fault or not (bundle := source.bundle):
            return source.fault
        try:
            if bundle.version not in loaded:
                loaded[bundle.version] = Version(bundle, self._load(bundle), source.written, time.monotonic())
            loaded[bundle.version].written = source.written
        except VersionMissingError as error:
            return error.with_traceback(None)
        except Exception as error:  # The runtimes have errors of their own.
            cause = str(error) if isinstance(error, WhyserveError) else f"{type(error).__name__}: {str(error)[:300]}"
            source.fault = BundleError(f"{bundle.folder} cannot be loaded. {cause}")
        return source.fault


def _still_wanted(replaced: list[Version[Loaded]]) -> dict[str, Version[Loaded]]:
    kept: dict[str, Version[Loaded]] = {}
    for each in sorted(replaced, key=lambda each: -each.used):
        others = sum(other.bundle.manifest.name == each.bundle.manifest.name for other in kept.values())
        if others < _MOST_KEPT and time.monotonic() - each.used < _KEPT_SECONDS:
            kept[each.bundle.version] = each
    return kept


def open_all(settings: Settings) -> list[Bundle]:
    """The verified bundles of WHYSERVE_MODELS, or else the shipped ones. Of each name, the newest."""
    return [versions[0].bundle for versions in Registry(settings, lambda bundle: None).served.values()]


def choose(asked: str | None, names: Collection[str], default: str | None) -> tuple[str, str | None]:
    """The model asked for, else the default, else the only one; and what follows its @, if anything."""
    wanted = default if asked is None else asked
    if wanted is None and len(names) == 1:
        return next(iter(names)), None
    if wanted is None:
        raise BadOptionError(f"There are several models. Set the option 'model' to one of: {', '.join(names)}.")
    name, has_version, prefix = wanted.partition("@")
    if name not in names:
        raise UnknownModelError(f"There is no model {quoted(name)}. Choose one of: {', '.join(names)}.")
    return name, prefix if has_version else None


def with_prefix(name: str, prefix: str, versions: Collection[str]) -> str:
    matching = [each for each in versions if prefix and each.startswith(prefix)]
    if len(matching) != 1:
        cause = "several versions that start with" if matching else "no version"
        raise UnknownModelError(f"{name} has {cause} {quoted(prefix)}. Choose one of: {', '.join(versions)}.")
    return matching[0]
