"""Tensors that say they are on CUDA and compute on the CPU. They refuse what real ones refuse."""

import contextlib
from types import SimpleNamespace
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
_TAKE_BOTH = {"copy_", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "new_tensor", "__set__"}


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cuda, is_cpu = CUDA, True, False

    def numpy(self, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        return self.detach().cpu().numpy()

    def __array__(self, *arguments, **options):
        return self.numpy()

    def __deepcopy__(self, memo):
        return self.detach().clone().requires_grad_(self.requires_grad)


class ParameterOnGpu(OnGpu, torch.nn.Parameter):
    pass


def _marked(value):
    if type(value) in (torch.Tensor, torch.nn.Parameter):
        value.__class__ = OnGpu if type(value) is torch.Tensor else ParameterOnGpu
    return value


def _is_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class _Devices(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), options or {}
        leaves = tree_leaves([arguments, options])
        tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
        is_on_gpu = any(isinstance(each, OnGpu) for each in tensors)
        if name == "_parse_to":
            return function(*arguments, **options)
        if name in ("to", "type_as") and isinstance(arguments[-1], torch.Tensor) and len(arguments) == 2:
            ends_on_gpu = isinstance(arguments[1], OnGpu)
        elif any(map(_is_cuda, leaves)) or name == "cuda":
            ends_on_gpu = True
        elif (
            name == "cpu" or str(options.get("device")) == "cpu" or (name == "to" and "cpu" in map(str, arguments[1:]))
        ):
            ends_on_gpu = False
        else:
            if name in ("__getitem__", "__setitem__") and isinstance(arguments[0], OnGpu):
                tensors = [arguments[0], *tree_leaves(arguments[2:])]  # An index may lie on the CPU.
            on_cpu = [
                each
                for each in tensors
                if isinstance(each, torch.Tensor) and not isinstance(each, OnGpu) and each.dim()
            ]
            if is_on_gpu and on_cpu and name not in _TAKE_BOTH:
                raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
            ends_on_gpu = isinstance(arguments[0], OnGpu) if name in _TAKE_BOTH else is_on_gpu
        if name == "device":
            return function(*arguments, **options)
        arguments, options = tree_map(lambda each: CPU if _is_cuda(each) else each, (arguments, options))
        result = (torch.Tensor.cpu if name == "cuda" else function)(*arguments, **options)
        if (
            isinstance(result, torch.Tensor)
            and isinstance(result, OnGpu) != ends_on_gpu
            and any(result is each for each in leaves)
        ):
            result = result.clone()  # A move makes a copy.
        return tree_map(_marked, result) if ends_on_gpu and not isinstance(result, torch.Size) else result


def _moved(module, *arguments, **options):
    """Module.to swaps a parameter's data, which keeps its class."""
    is_move = any(map(_is_cuda, [*arguments, *options.values()]))
    arguments, options = tree_map(lambda each: CPU if _is_cuda(each) else each, (arguments, options))
    _TO(module, *arguments, **options)
    for tensor in (*module.parameters(), *module.buffers()) if is_move else ():
        _marked(tensor)
    return module


_TO = torch.nn.Module.to


@contextlib.contextmanager
def pretended_gpu():
    """ONNX Runtime stays on the CPU, so load the classifier for that."""
    driver = {
        "mem_get_info": lambda: (2**30, 2**30),
        "current_stream": lambda: SimpleNamespace(synchronize=lambda: None),
        "_lazy_init": lambda: None,
    }
    with (
        mock.patch.multiple(torch.cuda, **driver),
        mock.patch.object(torch.nn.Module, "to", _moved),
        torch.backends.cudnn.flags(),
        _Devices(),
    ):
        yield
