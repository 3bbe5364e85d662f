"""Reading what torch.save wrote, without running any of the file's code."""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import torch

_REBUILDERS = ("_rebuild_tensor_v2", "_rebuild_parameter")


class Inert:
    """Stands in for any class or function that a file names. It keeps an object's state, to be searched."""

    state: Any = None

    def __new__(cls, *_: Any, **__: Any) -> Self:
        return super().__new__(cls)

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        pass

    def __call__(self, *_: Any) -> "Inert":
        return Inert()

    def extend(self, items: Any) -> None:
        pass


class _Unpickler(pickle.Unpickler):
    """Makes tensors and plain containers. It imports nothing."""

    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes of what it is given, so it gets objects that nothing else uses.
        if module == "torch._utils" and name in _REBUILDERS:
            return lambda *arguments: getattr(torch._utils, name)(*arguments)
        return OrderedDict if (module, name) == ("collections", "OrderedDict") else type("Inert", (Inert,), {})


def read_checkpoint(path: Path) -> Any:
    """Tensors, numbers, texts and containers come back as they were saved. Any other object is an `Inert`."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        # torch.load takes other ways, which no unpickler guards, for TorchScript and for its format before 1.6.
        with path.open("rb") as stream, zipfile.ZipFile(path) as archive:
            if stream.read(4) != b"PK\x03\x04" or any("constants.pkl" in name.lower() for name in archive.namelist()):
                raise
    inert = SimpleNamespace(__name__="inert", Unpickler=_Unpickler)
    return torch.load(path, map_location="cpu", pickle_module=inert, weights_only=False)
