"""Describes for the native module what is none of Python's built-in values and containers."""

from __future__ import annotations

import collections
import dataclasses
import enum
import os
import pathlib
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ._checkpoint import Checkpoint
from ._data import Global, Object
from ._sharded import Part, is_sharded, own_part


class Unsupported(Exception):
    """Its message continues "NAME is"."""


@dataclasses.dataclass
class Memory:
    """Where a tensor's values lie on the host, for as long as `owner` lives."""

    owner: Any
    address: int
    dtype: str
    shape: Sequence[int]
    strides: Sequence[int]
    conjugated: bool = False
    negated: bool = False
    is_pytorch: bool = False
    python_type: str = "plain"
    part: Part | None = None


@dataclasses.dataclass
class Typed:
    """A built-in value, and the type that it stands for, as pickle/python_types.hpp names it."""

    value: object
    python_type: str


_FACTORIES = (None, int, float, bool, str, list, tuple, set, dict)


class Describer:
    """Serves one save. A framework that was never imported can have made none of the values."""

    def __init__(self) -> None:
        self._torch: Any = sys.modules.get("torch")
        self._numpy: Any = sys.modules.get("numpy")
        self._downloads: dict[tuple[Any, ...], Any] = {}
        self._changed: set[str] = set()
        self._has_densified = False

    def notes(self) -> list[str]:
        """What will not come back as it was."""
        found = ["sparse and quantized tensors are written as dense ones"] * self._has_densified
        if self._changed:
            classes = ", ".join(sorted(self._changed))
            found.append(f"Python objects are written as plain data: {classes}")
        return found

    def __call__(self, value: Any) -> Any:
        torch, numpy = self._torch, self._numpy
        if torch and isinstance(value, torch.Tensor):
            own, part = own_part(value, Unsupported)
            memory = self._tensor(own)
            memory.python_type, memory.part = self._type_of(value), part
            return memory
        if torch and isinstance(value, torch.dtype | torch.qscheme):
            return Global(str(value))
        if torch and isinstance(value, torch.device):
            return Typed(str(value), "device")
        if torch and isinstance(value, torch.layout):
            return Typed(str(value), "layout")
        if torch and isinstance(value, torch.Size):
            return Typed(tuple(value), "Size")
        if numpy and isinstance(value, numpy.ndarray):
            return self._array(value)
        if numpy and isinstance(value, numpy.generic) and value.dtype.kind in "biufc":
            if not isinstance(value, numpy.longdouble | numpy.clongdouble):
                return Typed(value.item(), f"numpy:{value.dtype.name}")
            return self._note(value, complex(value) if value.dtype.kind == "c" else float(value))
        if (kept := _kept(value)) is not None:
            return kept
        if not isinstance(value, dict | list | tuple):
            if callable(getattr(value, "state_dict", None)):
                return value.state_dict()
            if (attributes := _attributes(value)) is not None:
                return Object(_class_name(type(value)), state=attributes)
        return self._note(value, _nearest_built_in(value))

    def _note(self, value: Any, written: Any) -> Any:
        self._changed.add(_class_name(type(value)))
        return written

    def _type_of(self, tensor: Any) -> str:
        for name, attribute in () if is_sharded(tensor) else vars(tensor).items():
            if tensor.element_size() == 1 and isinstance(attribute, self._torch.Tensor):
                raise Unsupported(
                    f"a tensor of codes that would lose its {name}; save that beside it"
                )
        is_plain = type(tensor) in (self._torch.Tensor, self._torch.nn.Parameter)
        if not is_plain and not is_sharded(tensor):
            self._note(tensor, None)
        if isinstance(tensor, self._torch.nn.Parameter):
            return "Parameter" if tensor.requires_grad else "frozen_Parameter"
        return "requires_grad" if tensor.requires_grad else "plain"

    def _tensor(self, tensor: Any) -> Memory:
        torch = self._torch
        if tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
            raise Unsupported("a meta or uninitialized tensor, which has no values")
        if tensor.is_nested or type(tensor).__torch_dispatch__ != torch.Tensor.__torch_dispatch__:
            raise Unsupported(f"a nested or wrapped {type(tensor).__name__}; save a plain tensor")
        tensor = tensor.detach()
        self._has_densified |= tensor.is_quantized or tensor.layout != torch.strided
        if tensor.is_quantized:
            tensor = tensor.dequantize()
        elif tensor.layout != torch.strided:
            tensor = tensor.to_dense()
        check_storage(tensor, Unsupported)
        if not tensor.is_cpu:
            tensor = self._download(tensor)
        dtype = str(tensor.dtype).removeprefix("torch.")
        memory = Memory(tensor, tensor.data_ptr(), dtype, tuple(tensor.shape), tensor.stride())
        memory.conjugated, memory.negated = tensor.is_conj(), tensor.is_neg()
        memory.is_pytorch = True
        return self._tensor(tensor.clone()) if memory.address % tensor.element_size() else memory

    def _download(self, tensor: Any) -> Any:
        """A copy on the host, which tied tensors share."""
        if not tensor.data_ptr():
            return tensor.cpu()
        layout = (tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg())
        key = (tensor.device, tensor.data_ptr(), *layout)
        if key not in self._downloads:
            self._downloads[key] = (tensor, tensor.cpu())  # Keeps the address from being reused.
        return self._downloads[key][1]

    def _array(self, array: Any) -> Any:
        if hasattr(array, "mask"):
            raise Unsupported("a masked array; save its data and its mask")
        if array.dtype.kind in "USO":
            return self._note(array, array.tolist())
        if not array.dtype.name.startswith(("bool", "int", "uint", "float", "bfloat", "complex")):
            raise Unsupported(f"an array of {array.dtype}, which is no tensor")
        size, address = array.itemsize, array.__array_interface__["data"][0]
        if not array.dtype.isnative or any(n < 0 or n % size for n in (address, *array.strides)):
            array = array.astype(array.dtype.newbyteorder("="), order="C")
            address = array.__array_interface__["data"][0]
        strides = [step // size for step in array.strides]
        return Memory(array, address, array.dtype.name, array.shape, strides, python_type="ndarray")


def check_storage(tensor: Any, error: Callable[[str], Exception]) -> None:
    """FSDP frees the storage of a parameter and leaves it its shape, so any copy would crash."""
    try:
        available = tensor.untyped_storage().nbytes()
    except (NotImplementedError, RuntimeError):
        return  # Some devices keep their tensors in no storage.
    reach = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    if tensor.numel() and available < (tensor.storage_offset() + reach + 1) * tensor.element_size():
        raise error("a tensor whose storage was freed or shrunk")


def _class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _kept(value: Any) -> Any:
    """None for a value that `load` could not give back with its type."""
    kind = type(value)
    if isinstance(value, Object | Global):
        return value
    if isinstance(value, Checkpoint):
        return value._native
    if isinstance(value, type):
        return Global(_class_name(value))
    if kind is complex:
        return Object(_class_name(kind), [value.real, value.imag])
    if kind is collections.Counter:
        return Typed(dict(value), "Counter")
    if kind is collections.defaultdict and value.default_factory in _FACTORIES:
        factory = getattr(value.default_factory, "__name__", None)
        return Typed(dict(value), f"defaultdict:{factory}")
    if kind is collections.deque:
        return Typed(list(value), "deque" if value.maxlen is None else f"deque:{value.maxlen}")
    if kind is frozenset:
        return Typed(set(value), "frozenset")
    if kind is bytearray:
        return Typed(bytes(value), "bytearray")
    return Typed(str(value), "Path") if isinstance(value, pathlib.Path) else None


def _attributes(value: Any) -> dict[str, Any] | None:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    is_namespace = _class_name(type(value)) == "argparse.Namespace"
    return vars(value) if is_namespace or isinstance(value, types.SimpleNamespace) else None


def _nearest_built_in(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, collections.OrderedDict):
        ordered: Any = collections.OrderedDict(value.items())
        ordered._metadata = getattr(value, "_metadata", None)
        return ordered
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, collections.deque | range):
        return list(value)
    kind: Any
    for kind in (list, tuple, set, frozenset, bytes, bytearray, int, float, complex):
        if isinstance(value, kind):
            return kind(value)
    name = _class_name(type(value))
    raise Unsupported(f"a {name}, and only tensors and plain data are saved; turn it into a dict")
