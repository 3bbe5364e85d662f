"""Writing a bundle so that a reader finds all of it or none."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import to_json

from whyserve.core.errors import BundleError, describe, quoted
from whyserve.core.storage.atomic import replacing
from whyserve.model.bundle.catalogue import RECIPE_FILE
from whyserve.model.bundle.manifest import FILES, MANIFEST, NAME_PATTERN, Concept, Latent, Manifest
from whyserve.model.bundle.reading import Bundle, open_bundle

Named = TypeVar("Named", Latent, Concept)


def bundle_name(folder: Path, name: str | None) -> str:
    """The name asked for, or else the folder's."""
    name = folder.resolve().name if name is None else name
    if not re.fullmatch(NAME_PATTERN, name):
        raise BundleError(
            f"{quoted(name)} cannot name a model. Pass --name with up to 64 letters, digits, dots, dashes "
            "and underscores."
        )
    return name


def check_destination(folder: Path, overwrite: bool) -> None:
    """Refuse a place where writing would destroy something, or fail after hours of work."""
    folder = folder.resolve()
    if folder.exists() and (not folder.is_dir() or folder.is_mount()):
        raise BundleError(f"{folder} is a file or a mount point. Choose a new folder for the bundle.")
    present = {entry.name for entry in folder.iterdir()} - {RECIPE_FILE} if folder.exists() else set()
    present = {name for name in present if not name.startswith(f".{MANIFEST}.partial-")}
    if foreign := sorted(present - {MANIFEST, *FILES}):
        raise BundleError(f"{folder} holds other files, such as {foreign[0]}. Choose a new or empty folder.")
    if present and not overwrite:
        raise BundleError(f"{folder} already holds a bundle. Choose another folder, or pass --overwrite.")
    parent = next(parent for parent in folder.parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise BundleError(f"{parent} is not a writable folder. Choose another place for the bundle.")


def write_bundle(folder: Path, manifest: Manifest, files: dict[str, bytes], overwrite: bool = False) -> Bundle:
    """Build the bundle beside `folder`, verify it, and rename it into place. A recipe there is kept."""
    check_destination(folder, overwrite)
    folder = folder.resolve()
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    contents = {**files, MANIFEST: _serialise(manifest.model_copy(update={"files": hashes}))}
    if (folder / RECIPE_FILE).exists():
        contents[RECIPE_FILE] = (folder / RECIPE_FILE).read_bytes()
    with _writing(folder), replacing(folder) as new:
        new.mkdir()
        for name, data in contents.items():
            (new / name).write_bytes(data)
        open_bundle(new)
    return open_bundle(folder)


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kept = " The one that was there is unchanged." * (folder / MANIFEST).exists()
        raise BundleError(f"The bundle could not be written to {folder}: {error.strerror}.{kept}") from None


def rename_latents(bundle: Bundle, names: dict[int, str | None]) -> Bundle:
    changes = {index: {"name": name} for index, name in names.items()}
    return _amend(bundle, latents=_changed(bundle, "latents", bundle.manifest.latents, changes))


def rename_concepts(bundle: Bundle, names: dict[int, str | None], model_labelled: bool) -> Bundle:
    if (dictionary := bundle.manifest.concepts) is None:
        raise BundleError(f"{bundle.manifest.name} has no concepts. Fit some with `whyserve concepts`.")
    changes = {index: {"name": name, "model_labelled": model_labelled and bool(name)} for index, name in names.items()}
    items = _changed(bundle, "concepts", dictionary.items, changes)
    return _amend(bundle, concepts={**dictionary.model_dump(), "items": items})


def _changed(bundle: Bundle, noun: str, items: tuple[Named, ...], changes: dict[int, Any]) -> list[dict[str, Any]]:
    if (last := max(changes, default=-1)) >= len(items):
        raise BundleError(f"{bundle.manifest.name} has {len(items)} {noun}, counted from 0, so none is {last}.")
    try:
        return [type(each)(**each.model_dump() | changes.get(at, {})).model_dump() for at, each in enumerate(items)]
    except ValidationError as error:
        raise BundleError(describe(error, "field")) from None


def _amend(bundle: Bundle, **fields: Any) -> Bundle:
    """Replace the manifest in one step. Its format version stays, so the release that wrote it can still read it."""
    stored = json.loads((bundle.folder / MANIFEST).read_bytes()) | fields
    with _writing(bundle.folder), replacing(bundle.folder / MANIFEST) as partial:
        partial.write_bytes(to_json(stored, indent=2) + b"\n")
    return open_bundle(bundle.folder)


def _serialise(manifest: Manifest) -> bytes:
    return (manifest.model_dump_json(indent=2) + "\n").encode()
