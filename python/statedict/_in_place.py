"""load_into, which writes to the memory that a model has."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from . import _native
from ._checkpoint import Checkpoint
from ._data import Entry, LoadReport, NoteWarning, Strings, make_error
from ._describe import check_storage
from ._files import Remap, Source, Transforms, _dtype_name, _opened, _rules, _selection, _warn
from ._frameworks import installed_framework


def load_into(
    module: Any,
    source: Source | Checkpoint,
    *,
    top_level_key: str | None = None,
    include: Strings = (),
    names: Strings = (),
    where: Callable[[Entry], bool] | None = None,
    exclude: Strings = (),
    remap: Remap = (),
    compact_indices: bool = False,
    transforms: Transforms = (),
    precision: object = None,
    allow_partial: bool = False,
    allow_unused: bool = True,
    validate: bool = True,
    verify_checksums: bool = True,
    threads: int = 0,
    dequantize: bool = False,
    recover_names: bool = False,
    all_or_nothing: bool = True,
) -> LoadReport:
    """Fills a module, or a dict of tensors, arrays and modules, in place: all of it, or none.

    It finds the model within a training checkpoint, as C++'s `load` does, and takes that one's
    options. A tensor on another device goes through a copy on the host.
    """
    tensors = dict(_named_tensors(module, ""))
    on_host = {name: _on_host(name, tensor) for name, tensor in tensors.items()}
    options = _selection(top_level_key, include, names, where, exclude, remap, compact_indices)
    options.update(precision=_dtype_name(precision), threads=threads, validate=validate)
    options.update(allow_partial=allow_partial, allow_unused=allow_unused)
    options.update(all_or_nothing=all_or_nothing)
    options.update(
        verify_checksums=verify_checksums, transforms=_rules(transforms, installed_framework)
    )
    file = _opened(source, verify_checksums, dequantize, recover_names)
    members, said = _native.load_into(
        file._native, [_field(*one) for one in on_host.items()], options
    )
    report = LoadReport(*members)
    for name in report.applied:
        if on_host[name] is not tensors[name]:
            tensors[name].detach().copy_(on_host[name])
        elif _is_torch(tensors[name]):
            sys.modules["torch"].autograd.graph.increment_version(tensors[name])
    _warn(*said)
    return report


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
            elif key.endswith("_extra_state"):
                warnings.warn(f"{below(key)} is left as it is", NoteWarning, stacklevel=3)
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


def _on_host(name: str, tensor: Any) -> Any:
    """The tensor itself, if its memory can be written directly."""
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
    if tensor.is_cpu and not tensor.is_conj() and not tensor.is_neg():
        return tensor
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")


def _field(name: str, tensor: Any) -> tuple[str, int, str, list[int], list[int]]:
    if _is_torch(tensor):
        address, strides = tensor.data_ptr(), list(tensor.stride())
    else:
        address = tensor.__array_interface__["data"][0]
        strides = [step // tensor.itemsize for step in tensor.strides]
    return name, address, str(tensor.dtype).removeprefix("torch."), list(tensor.shape), strides
