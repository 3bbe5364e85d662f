"""The --model and --url options, and the model that they pick."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from whyserve.bundle.reading import Bundle
    from whyserve.client import RemoteModel
    from whyserve.model import Model

ModelOption = Annotated[str | None, typer.Option(help="A model's name, or without --url a bundle's folder.")]
UrlOption = Annotated[str | None, typer.Option(help="Have this whyserve server do the work.")]


def open_local(model: str | None) -> "Bundle":
    """As on a server, the model may go unnamed if there is a default or only one."""
    from whyserve.bundle.reading import open_bundle
    from whyserve.bundle.registry import Registry
    from whyserve.settings import read_settings

    if model is not None:
        return open_bundle(model)
    return Registry(read_settings(), lambda bundle: None).choose(None).bundle


def open_model(model: str | None, url: str | None) -> "Model | RemoteModel":
    if url is not None:
        from whyserve.client import RemoteModel

        return RemoteModel(url, model)
    from whyserve.model import Model
    from whyserve.settings import read_settings

    return Model(open_local(model), read_settings())
