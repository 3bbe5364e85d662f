"""The gateway's models. It switches to a new version only once the runners have loaded it."""

import asyncio
from collections.abc import Awaitable, Callable

from whyserve.core.errors import BundleError, VersionMissingError
from whyserve.core.settings import Settings
from whyserve.explain.description import BundleProblem, ModelDescription, ModelList, describe_model
from whyserve.model.bundle.reading import Bundle
from whyserve.model.bundle.registry import Registry
from whyserve.serving.transport.wire import LoadedVersions

# The causes themselves name paths, and so go to the log alone.
_BROKEN = "A bundle is damaged, half copied or gone. Any earlier one in its folder is still served. The log says more."
_DETAILS = {VersionMissingError.code: "A new bundle waits for the runners to load it."}

Ask = Callable[[list[str]], Awaitable[LoadedVersions | None]]


class Rollout:
    def __init__(self, settings: Settings) -> None:
        self._runners: dict[
            str, LoadedVersions | None
        ] = {}  # None: it did not answer. What is there at the start is served.
        self.registry = Registry(settings, self._confirm)

    async def step(self, predictor: Ask, explainer: Ask) -> None:
        self._runners = {"predictor": None}
        await asyncio.to_thread(self.registry.refresh)
        if self.registry.faults:
            serving = [each.bundle.version for versions in self.registry.served.values() for each in versions]
            self._runners["predictor"], found = await asyncio.gather(predictor(serving), explainer(serving))
            if found:  # One that is down, or scaled to zero, must not hold /predict back.
                self._runners["explainer"] = found
            await asyncio.to_thread(self.registry.refresh)

    def listing(self) -> ModelList:
        served, default = self.registry.served, self.registry.default
        return ModelList(
            models=[self._described(versions[0].bundle) for versions in served.values()],
            default=next(iter(served)) if len(served) == 1 else default and default.partition("@")[0],
            problems=[
                BundleProblem(
                    model=each.model,
                    version=each.version,
                    code=each.error.code,
                    detail=_DETAILS.get(each.error.code, _BROKEN),
                )
                for each in self.registry.faults
            ],
        )

    def description(self, name: str) -> ModelDescription:
        return self._described(self.registry.choose(name).bundle)

    def _described(self, bundle: Bundle) -> ModelDescription:
        versions = [each.bundle.version for each in self.registry.served.get(bundle.manifest.name, ())]
        return describe_model(bundle).model_copy(update={"versions": versions})

    def _confirm(self, bundle: Bundle) -> None:
        for role, loaded_versions in self._runners.items():
            if loaded_versions and bundle.version in loaded_versions.broken:
                raise BundleError(f"The {role}'s log says why.")
            if not loaded_versions or bundle.version not in loaded_versions.loaded:
                raise VersionMissingError(f"The {role} has not loaded it.")
