"""Describes for the native module what is none of Python's built-in values and containers."""

from __future__ import annotations

import collections
import dataclasses
import enum
import os
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ._checkpoint import Checkpoint
from ._data import Global, Object
from ._native import PythonType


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
    python_type: PythonType = PythonType.plain


@dataclasses.dataclass
class Typed:
    """A plain value, and the type that `torch.load` is to give it."""

    value: str | bytes
    python_type: PythonType


class Describer:
    """Serves one save. A framework that was never imported can have made none of the values."""

    def __init__(self) -> None:
        self._torch: Any = sys.modules.get("torch")
        self._numpy: Any = sys.modules.get("numpy")
        self._downloads: dict[tuple[Any, ...], Any] = {}
        self.size_type = self._torch and self._torch.Size

    def __call__(self, value: Any) -> Any:
        torch, numpy = self._torch, self._numpy
        if torch and isinstance(value, torch.Tensor):
            memory = self._tensor(value)
            memory.python_type = self._type_of(value)
            return memory
        if torch and isinstance(value, torch.dtype | torch.qscheme):
            return Global(str(value))
        if torch and isinstance(value, torch.device):
            return Typed(str(value), PythonType.device)
        if torch and isinstance(value, torch.layout):
            return Typed(str(value), PythonType.layout)
        if numpy and isinstance(value, numpy.ndarray):
            return self._array(value)
        if numpy and isinstance(value, numpy.generic) and value.dtype.kind in "biufc":
            return value.item()
        return _describe_plain(value)

    def _type_of(self, tensor: Any) -> PythonType:
        if isinstance(tensor, self._torch.nn.Parameter):
            return PythonType.parameter if tensor.requires_grad else PythonType.frozen_parameter
        return PythonType.requires_grad if tensor.requires_grad else PythonType.plain

    def _tensor(self, tensor: Any) -> Memory:
        torch = self._torch
        if tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
            raise Unsupported("a meta or uninitialized tensor, which has no values")
        if tensor.is_nested or type(tensor).__torch_dispatch__ != torch.Tensor.__torch_dispatch__:
            raise Unsupported(f"a nested or wrapped {type(tensor).__name__}; save a plain tensor")
        tensor = tensor.detach()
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
            return array.tolist()
        if not array.dtype.name.startswith(("bool", "int", "uint", "float", "bfloat", "complex")):
            raise Unsupported(f"an array of {array.dtype}, which is no tensor")
        size, address = array.itemsize, array.__array_interface__["data"][0]
        if not array.dtype.isnative or any(n < 0 or n % size for n in (address, *array.strides)):
            array = array.astype(array.dtype.newbyteorder("="), order="C")
            address = array.__array_interface__["data"][0]
        strides = [step // size for step in array.strides]
        return Memory(array, address, array.dtype.name, array.shape, strides)


def check_storage(tensor: Any, error: Callable[[str], Exception]) -> None:
    """FSDP frees the storage of a parameter and leaves it its shape, so any copy would crash."""
    try:
        available = tensor.untyped_storage().nbytes()
    except (NotImplementedError, RuntimeError):
        return  # Some devices keep their tensors in no storage.
    reach = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    if tensor.numel() and available < (tensor.storage_offset() + reach + 1) * tensor.element_size():
        raise error("a tensor whose storage was freed or shrunk")


def _describe_plain(value: Any) -> Any:
    name = f"{type(value).__module__}.{type(value).__qualname__}"
    if isinstance(value, Object | Global):
        return value
    if isinstance(value, Checkpoint):
        return value._native
    if isinstance(value, type):
        return Global(f"{value.__module__}.{value.__qualname__}")
    if callable(getattr(value, "state_dict", None)):
        return value.state_dict()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, collections.deque | range):
        return list(value)
    if isinstance(value, bytearray):
        return Typed(bytes(value), PythonType.bytearray)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, complex):
        return Object(name, [value.real, value.imag])
    if dataclasses.is_dataclass(value):
        return Object(
            name, state={f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
        )
    if isinstance(value, types.SimpleNamespace) or name == "argparse.Namespace":
        return Object(name, state=vars(value))
    raise Unsupported(f"a {name}, and only tensors and plain data are saved; turn it into a dict")
