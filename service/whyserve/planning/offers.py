"""What a model offers. It follows from what the model's backend can do."""

from pydantic import BaseModel

from whyserve.bundle.manifest import Manifest
from whyserve.explain.backends import Capability, capabilities
from whyserve.explain.methods import METHODS
from whyserve.fusion.fuse import FUSIONS
from whyserve.schema.names import PATHS, Extra, PathName


class Offers(BaseModel):
    """The values that a model accepts for the options of these names."""

    paths: list[PathName]
    methods: list[str]
    fusion: list[str]
    include: list[Extra]


def offers(manifest: Manifest) -> Offers:
    able = capabilities(manifest)
    return Offers(
        paths=list(PATHS if Capability.LATENTS in able else PATHS[:1]),
        methods=[name for name, method in METHODS.items() if able.issuperset(method.needs) and not method.source_only],
        fusion=list(FUSIONS),
        include=["input", "scores", "sources", *["traversals"] * (Capability.DECODER in able)],
    )
