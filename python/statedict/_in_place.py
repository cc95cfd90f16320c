"""load_into, which writes to the memory that a model has."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import types
from . import _devices, _native
from ._checkpoint import Checkpoint
from ._data import Global, LoadReport, Object, make_error
from ._describe import check_storage
from ._files import Source, opened, warn
from ._frameworks import Torch
from ._keywords import LoadIntoKeywords
from ._models import for_loading
from ._options import checked

if TYPE_CHECKING:
    from typing_extensions import Unpack


def load_into(
    module: Any, source: Source | Checkpoint, **options: Unpack[LoadIntoKeywords]
) -> LoadReport:
    """Fills a module, or a dict of tensors, arrays and modules, in place: all of it, or none.

    It finds the model within a training checkpoint, as C++'s `load` does, and takes that one's
    options. A tensor on another device goes through a copy on the host. A transformers model gets
    the weights as `from_pretrained` converts them, and a PEFT model takes an adapter's folder.
    """
    keywords = checked(options, LoadIntoKeywords)
    file = opened(source, keywords)
    return fill(module, file, keywords, lambda *model: _native.load_into(file._native, *model))


def fill(
    module: Any, file: Checkpoint | None, keywords: dict[str, Any], load: Callable[..., Any]
) -> LoadReport:
    """`load` takes the fields, the options and the config."""
    module, config = for_loading(module, file)
    parts = dict(_named_tensors(module, ""))
    copies: dict[object, Any] = {}
    on_host = {name: _on_host(name, part, copies) for name, part in parts.items()}
    fields = {name: _field(part) for name, part in on_host.items()}
    members, said = load(fields, _native.LoadOptions(keywords), config)
    report = LoadReport(*members)
    for name in report.applied:
        if on_host[name] is not parts[name]:
            parts[name].detach().copy_(on_host[name])
        elif _is_torch(parts[name]):
            sys.modules["torch"].autograd.graph.increment_version(parts[name])
    for name in report.applied:
        if isinstance(parts[name], _ExtraState):
            parts[name].module.set_extra_state(parts[name].value)
    warn(*said)
    return report


class _ExtraState:
    """What a module's `set_extra_state` is to get. It is read before any tensor is written."""

    def __init__(self, name: str, module: Any) -> None:
        self.name, self.module = name, module
        self.value: Any = None

    def __call__(self, subtree: _native.Checkpoint) -> None:
        self.value = _native.load(subtree, Torch(), _native.LoadOptions({}))[0]
        seen, pending = set(), [self.value]
        while pending:
            if isinstance(value := pending.pop(), Object | Global):
                name = value.class_name if isinstance(value, Object) else value.name
                message = f"{self.name} holds a {name}, which only its own code can make"
                raise make_error("unsupported", f"{message}; exclude it, or use load_state_dict")
            if isinstance(value, dict | list | tuple) and id(value) not in seen:
                seen.add(id(value))
                pending.extend(value.values() if isinstance(value, dict) else value)


def _is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _named_tensors(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    def below(key: object) -> str:
        return f"{name}.{key}" if name else str(key)

    if _is_torch(value) or hasattr(value, "__array_interface__"):
        yield name, value
    elif hasattr(value, "named_parameters"):
        own = {id(tensor) for tensor in (*value.parameters(), *value.buffers())}
        for key, tensor in value.state_dict(keep_vars=True).items():
            if id(tensor) in own:
                yield below(key), tensor
            elif key.rpartition(".")[2] == "_extra_state":
                owner = value.get_submodule(key.rpartition(".")[0])
                if (
                    type(owner).set_extra_state
                    is not sys.modules["torch"].nn.Module.set_extra_state
                ):
                    yield below(key), _ExtraState(below(key), owner)
            else:
                message = f"{below(key)} is made by state_dict(), so it has no place to be written"
                raise make_error("unsupported", f"{message}; use load_state_dict")
    elif isinstance(value, Mapping | list | tuple):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _named_tensors(inner, below(key))
    else:
        raise TypeError(
            f"{name or 'the model'} is a {type(value).__name__}, and no module or tensor"
        )


def _on_host(name: str, tensor: Any, copies: dict[object, Any]) -> Any:
    """The tensor itself, if its memory can be written directly. Tied ones share a copy."""
    if isinstance(tensor, _ExtraState):
        return tensor
    if not _is_torch(tensor):
        size, (address, is_read_only) = tensor.itemsize, tensor.__array_interface__["data"]
        if (
            is_read_only
            or not tensor.dtype.isnative
            or any(n < 0 or n % size for n in (address, *tensor.strides))
        ):
            raise make_error("invalid_argument", f"{name} is read-only, reversed or not aligned")
        return tensor
    torch = sys.modules["torch"]
    is_wrapped = type(tensor).__torch_dispatch__ != torch.Tensor.__torch_dispatch__
    if (
        is_wrapped
        or torch.nn.parameter.is_lazy(tensor)
        or tensor.is_meta
        or tensor.is_quantized
        or tensor.layout != torch.strided
    ):
        raise make_error("unsupported", f"{name} is no plain, dense tensor with memory of its own")
    check_storage(tensor, lambda text: make_error("unsupported", f"{name} is {text}"))
    if _devices.has_addresses(tensor) and not tensor.is_conj() and not tensor.is_neg():
        return tensor
    flags = tensor.is_conj(), tensor.is_neg()
    view = tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), flags
    if view not in copies:
        copies[view] = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    return copies[view]


def _field(tensor: Any) -> Any:
    if isinstance(tensor, _ExtraState):
        return tensor
    device = None
    if _is_torch(tensor):
        address, strides = tensor.data_ptr(), list(tensor.stride())
        device = None if _devices.is_on_host(tensor) else _devices.DeviceStorage(tensor)
    else:
        address = tensor.__array_interface__["data"][0]
        strides = [step // tensor.itemsize for step in tensor.strides]
    dtype = str(tensor.dtype).removeprefix("torch.")
    return types.SimpleNamespace(
        address=address, dtype=dtype, shape=list(tensor.shape), strides=strides, device=device
    )
