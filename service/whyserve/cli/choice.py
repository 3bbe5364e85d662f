"""The --model and --url options, and the model that they pick."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from whyserve.api.verbs import Verbs
    from whyserve.model.bundle.reading import Bundle

ModelOption = Annotated[str | None, typer.Option(help="A model's name, or without --url a bundle's folder.")]
UrlOption = Annotated[str | None, typer.Option(help="Have this whyserve server do the work.")]


def open_local(model: str | None) -> "Bundle":
    """As on a server, the model may go unnamed if there is a default or only one."""
    from whyserve.core.settings import read_settings
    from whyserve.model.bundle.reading import open_bundle
    from whyserve.model.bundle.registry import Registry

    if model is not None:
        return open_bundle(model)
    return Registry(read_settings(), lambda bundle: None).choose(None).bundle


def open_model(model: str | None, url: str | None) -> "Verbs":
    if url is not None:
        from whyserve.api.remote import RemoteModel

        return RemoteModel(url, model)
    from whyserve.api.model import Model
    from whyserve.core.settings import read_settings

    return Model(open_local(model), read_settings())
