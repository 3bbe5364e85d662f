"""Keeping a service's models in step with the disk, and saying what it holds."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from whyserve.core.errors import VersionMissingError
from whyserve.model.bundle.registry import Registry
from whyserve.serving.observability import metrics
from whyserve.serving.observability.logs import logger


class Reloader:
    def __init__(self, role: str, registry: Registry[Any], device: str) -> None:
        self._role, self._registry, self._device = role, registry, device
        self._served: set[tuple[str, str]] = set()
        self._faults: set[str] = set()
        self._report()

    def start(self, seconds: float, step: Callable[[], Awaitable[None]] | None = None) -> None:
        """`step` takes the place of a plain refresh."""

        async def repeat() -> None:
            while True:
                await asyncio.sleep(seconds)
                try:
                    await (step() if step else asyncio.to_thread(self._registry.refresh))
                    self._report()
                except Exception:
                    logger.exception("fault")

        self._task = asyncio.create_task(repeat()) if seconds else None

    def _report(self) -> None:
        role, registry = self._role, self._registry
        served = {(name, each.bundle.version) for name, versions in registry.served.items() for each in versions}
        for name, version in served ^ self._served:
            if is_new := (name, version) in served:
                metrics.MODELS.labels(role, name, version, self._device).set(1)
            else:
                metrics.MODELS.remove(role, name, version, self._device)
            if role != "gateway":
                metrics.OUT_OF_DISTRIBUTION.labels(role, name)
            logger.info(
                "model added" if is_new else "model removed", extra={"fields": {"model": name, "version": version}}
            )
        faults = {str(each.error) for each in registry.faults if not isinstance(each.error, VersionMissingError)}
        for cause in faults - self._faults:
            logger.error("broken bundle", extra={"fields": {"cause": cause}})
        metrics.BROKEN_BUNDLES.labels(role).set(len(faults))
        self._served, self._faults = served, faults
