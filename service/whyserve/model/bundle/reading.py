"""Finding a bundle, and verifying it before anything uses it."""

import hashlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray
from pydantic import ValidationError

from whyserve.core.errors import BundleError, UnknownModelError, describe
from whyserve.core.results import ModelId
from whyserve.model.bundle.catalogue import shipped
from whyserve.model.bundle.manifest import FORMAT_VERSION, MANIFEST, REFERENCES, Manifest
from whyserve.model.bundle.migrations import Upgrade, migrate


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    version: str
    upgrades: dict[str, Upgrade] = field(default_factory=dict, kw_only=True)  # for the files of an older format

    @property
    def id(self) -> ModelId:
        return ModelId(name=self.manifest.name, version=self.version)

    def read(self, filename: str) -> bytes:
        """A file's bytes in today's format, checked again: the folder may have changed since it was opened."""
        data = _verified(self.folder, filename, self.manifest.files)
        return self.upgrades[filename](data) if filename in self.upgrades else data

    def contents(self) -> dict[str, bytes]:
        return {name: self.read(name) for name in self.manifest.files}

    def in_memory(self) -> "HeldBundle":
        """The bundle with its files read now, so that it still works once its folder has been replaced."""
        return HeldBundle(self.folder, self.manifest, self.version, self.contents())

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The references, and the statistics of the training images."""
        return safetensors.numpy.load(self.read(REFERENCES))


@dataclass(frozen=True)
class HeldBundle(Bundle):
    """A bundle whose files are in memory."""

    files: dict[str, bytes]

    def read(self, filename: str) -> bytes:
        return self.files[filename]

    def contents(self) -> dict[str, bytes]:
        return dict(self.files)


def open_bundle(name_or_folder: str | os.PathLike[str]) -> Bundle:
    """Open a bundle by folder, or else a shipped one by name."""
    folder = locate(name_or_folder).resolve()
    try:
        raw = json.loads(_read(folder, MANIFEST))
    except ValueError:
        raise damaged(folder, MANIFEST, "is not valid JSON") from None
    found = raw.get("format_version") if isinstance(raw, dict) else None
    if not isinstance(found, int) or found < 1:
        raise damaged(folder, MANIFEST, "has no format_version")
    if found > FORMAT_VERSION:
        raise BundleError(
            f"{folder / MANIFEST} has format version {found}, newer than the {FORMAT_VERSION} that this "
            "release reads. Upgrade whyserve."
        )
    migrated = migrate(raw, lambda filename: _verified(folder, filename, raw.get("files")))
    try:
        manifest = Manifest.model_validate(migrated.manifest)
    except ValidationError as error:
        raise damaged(folder, MANIFEST, f"is invalid ({describe(error, 'field')})") from None
    if odd := sorted(manifest.expected_files ^ manifest.files.keys()):
        raise damaged(folder, MANIFEST, f"lists the wrong files ({', '.join(odd)})")
    # The manifest holds every other file's hash. Hashing it as stored, not as parsed, keeps a
    # bundle's version the same in releases that know more fields.
    version = hashlib.sha256(json.dumps(raw, sort_keys=True).encode()).hexdigest()[:16]
    for filename in manifest.files:
        _verified(folder, filename, manifest.files)
    return Bundle(folder, manifest, version, upgrades=migrated.upgrades)


def damaged(folder: Path, filename: str, cause: str) -> BundleError:
    return BundleError(f"The bundle is damaged: {folder / filename} {cause}. Restore it from a good copy.")


def locate(name_or_folder: str | os.PathLike[str]) -> Path:
    bundles = shipped(MANIFEST)
    # The folder wins, so that shipping a new model never takes over a user's own of that name.
    if isinstance(name_or_folder, str) and name_or_folder in bundles and not Path(name_or_folder, MANIFEST).exists():
        return bundles[name_or_folder]
    if not Path(name_or_folder).is_dir():
        raise UnknownModelError(
            f"There is no model {os.fspath(name_or_folder)}. Give a bundle's folder, or one of: {', '.join(bundles)}."
        )
    return Path(name_or_folder).absolute()


def _verified(folder: Path, filename: str, checksums: object) -> bytes:
    data = _read(folder, filename)
    if not isinstance(checksums, dict) or hashlib.sha256(data).hexdigest() != checksums.get(filename):
        raise damaged(folder, filename, "does not match its checksum in the manifest")
    return data


def _read(folder: Path, filename: str) -> bytes:
    try:
        return (folder / filename).read_bytes()
    except FileNotFoundError:
        if filename == MANIFEST:
            raise BundleError(f"{folder} is not a bundle: its {MANIFEST} is missing.") from None
        raise damaged(folder, filename, "is missing") from None
    except OSError as error:
        raise BundleError(f"{folder / filename} cannot be read: {error.strerror}.") from None
