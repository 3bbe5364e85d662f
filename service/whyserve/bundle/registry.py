"""The model registry: the bundles that a server or command offers, and the choice among them."""

from collections.abc import Collection

from whyserve.bundle.catalogue import shipped
from whyserve.bundle.manifest import MANIFEST
from whyserve.bundle.reading import Bundle, open_bundle
from whyserve.errors import BadOptionError, ConfigurationError, UnknownModelError, quoted
from whyserve.settings import Settings


def open_all(settings: Settings) -> dict[str, Bundle]:
    """The verified bundles of WHYSERVE_MODELS, or else the shipped ones, by name."""
    bundles: dict[str, Bundle] = {}
    for bundle in map(open_bundle, settings.models or shipped(MANIFEST).values()):
        name = bundle.manifest.name
        if bundles.setdefault(name, bundle).version != bundle.version:
            raise ConfigurationError(
                f"{bundles[name].folder} and {bundle.folder} are both named {name}. Change the name in one manifest."
            )
    if settings.default_model is not None and settings.default_model not in bundles:
        raise ConfigurationError(
            f"WHYSERVE_DEFAULT_MODEL is {quoted(settings.default_model)}, but the models are: {', '.join(bundles)}."
        )
    return bundles


def choose(asked: str | None, names: Collection[str], default: str | None) -> str:
    """The model asked for, else the default, else the only one."""
    name = default if asked is None else asked
    if name is None and len(names) == 1:
        return next(iter(names))
    if name is None:
        raise BadOptionError(f"There are several models. Set the option 'model' to one of: {', '.join(names)}.")
    if name not in names:
        raise UnknownModelError(f"There is no model {quoted(name)}. Choose one of: {', '.join(names)}.")
    return name
