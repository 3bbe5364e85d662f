"""The saved state from which a killed run resumes."""

import io
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from whyserve.core.errors import BundleError, ConfigurationError
from whyserve.core.storage.atomic import replacing


def checkpoint_folder(out: Path) -> Path:
    return out.resolve().with_name(f"{out.resolve().name}.checkpoint")


class Checkpoint:
    """One file in a folder of its own, valid for the data and recipe that `fingerprint` stands for."""

    def __init__(self, folder: Path, fingerprint: str, name: str = "state.pt") -> None:
        self.folder = folder
        self.fingerprint = fingerprint
        self.file = folder / name

    def beside(self, name: str) -> "Checkpoint":
        """For another stage of the same run."""
        return Checkpoint(self.folder, self.fingerprint, name)

    def load(self) -> dict[str, Any] | None:
        if not self.file.exists():
            return None
        try:
            state = torch.load(self.file, map_location="cpu", weights_only=True)
            fingerprint = state["fingerprint"]
        except Exception:
            raise ConfigurationError(f"The checkpoint is damaged. Delete {self.folder} to start again.") from None
        if fingerprint != self.fingerprint:
            raise ConfigurationError(
                f"{self.folder} holds an unfinished run with other data or another recipe. "
                "Repeat that run's command to resume it, or delete the folder to start again."
            )
        return state

    def save(self, state: dict[str, Any]) -> None:
        """Replace the state in one step, so that a kill leaves the old one or the new one."""
        torch.save(
            {**state, "fingerprint": self.fingerprint}, stream := io.BytesIO()
        )  # Its own errors hide a full disk.
        with self.writing(), replacing(self.file) as partial:
            partial.write_bytes(stream.getbuffer())

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BundleError(
                f"The checkpoint could not be written to {self.folder}: {error.strerror}. "
                "Repeat the command to go on from the last one."
            ) from None

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
