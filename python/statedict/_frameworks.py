"""Makes tensors over the memory that the native module has filled, without a copy."""

from __future__ import annotations

import builtins
import collections
import contextlib
import importlib.util
import pathlib
from collections.abc import Mapping
from typing import Any, Literal

from ._data import Global, make_error

Framework = Literal["torch", "numpy"]
Shape = tuple[int, ...]


class Plain:
    """Makes the values that need no framework."""

    reading: Literal["copies", "maps", "nothing"] = "copies"

    def reference(self, name: str) -> Any:
        return Global(name)

    def typed(self, value: Any, name: str) -> Any:
        """`value` as the type that src/pickle/python_types.hpp calls `name`.

        It stays as it is if that type's library is missing, or if the file gave it a wrong type.
        """
        kind, _, detail = name.partition(":")
        with contextlib.suppress(ImportError, OverflowError, RuntimeError, TypeError, ValueError):
            return self._typed(value, kind, detail)
        return value

    def _typed(self, value: Any, kind: str, detail: str) -> Any:
        if kind == "deque":
            return collections.deque(value, int(detail) if detail else None)
        if kind == "defaultdict":
            return collections.defaultdict(getattr(builtins, detail), value)
        if kind == "numpy":
            return importlib.import_module("numpy").dtype(detail).type(value)
        if kind == "Path":
            return pathlib.Path(value)
        return getattr(builtins, kind)(value) if kind in ("bytearray", "frozenset") else value


class Torch(Plain):
    def __init__(self, map_location: Any = None) -> None:
        import torch

        self._torch = torch
        # A file's own devices are not kept, so each storage counts as coming from the CPU.
        if isinstance(map_location, Mapping):
            map_location = map_location.get("cpu")
        elif callable(map_location):
            map_location = getattr(map_location(torch.UntypedStorage(1), "cpu"), "device", None)
        self._device = torch.device("cpu" if map_location is None else map_location)
        self._is_on_cpu = self._device.type == "cpu"
        if self._device.type == "meta":
            self.reading = "nothing"

    def reference(self, name: str) -> Any:
        # Not `getattr`, by which a file could make PyTorch import one of its lazy submodules.
        found = vars(self._torch).get(name[len("torch.") :]) if name[:6] == "torch." else None
        is_tensor_class = isinstance(found, type) and name.endswith("Tensor")
        is_constant = isinstance(found, self._torch.dtype | self._torch.qscheme)
        return found if is_constant or is_tensor_class else Global(name)

    def _typed(self, value: Any, kind: str, detail: str) -> Any:
        torch = self._torch
        if kind in ("Parameter", "frozen_Parameter"):
            can_learn = value.is_floating_point() or value.is_complex()
            return torch.nn.Parameter(value, can_learn and kind == "Parameter")
        if kind == "requires_grad":
            return value.requires_grad_()
        if kind == "ndarray" and not value.is_meta:
            return self._array(value.cpu())
        if kind == "layout":
            found = vars(torch).get(value.removeprefix("torch."))
            return found if isinstance(found, torch.layout) else value
        if kind in ("Size", "device"):
            return getattr(torch, kind)(value)
        return super()._typed(value, kind, detail)

    def _array(self, tensor: Any) -> Any:
        name = str(tensor.dtype).removeprefix("torch.")
        if not name.startswith(("bfloat", "float8")):
            return tensor.numpy()
        bits = tensor.view(self._torch.int16 if name == "bfloat16" else self._torch.int8)
        return bits.numpy().view(vars(importlib.import_module("ml_dtypes")).get(name, name))

    def dtype(self, name: str, tensor: str) -> Any:
        if not hasattr(self._torch, name):
            message = f"{tensor} is {name}, which PyTorch {self._torch.__version__} lacks"
            raise make_error("unsupported", message)
        return getattr(self._torch, name)

    def empty(self, shape: Shape, strides: Shape, dtype: Any) -> Any:
        return self._torch.empty_strided(shape, strides, dtype=dtype, device=self._device)

    def flat(self, block: Any, dtype: Any) -> Any:
        flat = self._torch.frombuffer(block, dtype=dtype)
        return flat if self._is_on_cpu else flat.to(self._device)

    def view(self, flat: Any, shape: Shape, strides: Shape, offset: int, alone: bool) -> Any:
        if alone:
            return flat.as_strided_(shape, strides, offset)
        return flat.as_strided(shape, strides, offset).detach()  # Autograd must see no view.


class NumPy(Plain):
    def __init__(self) -> None:
        import numpy

        self._numpy = numpy

    def dtype(self, name: str, tensor: str) -> Any:
        if not name.startswith(("bfloat", "float8", "float4", "bits", "complex32")):
            return self._numpy.dtype(name)
        cure = 'use framework="torch"'
        if name.startswith(("bfloat", "float8")):
            try:
                return self._numpy.dtype(getattr(importlib.import_module("ml_dtypes"), name))
            except (ImportError, AttributeError):
                cure = 'give precision="float32", or install ml_dtypes'
        raise make_error("unsupported", f"{tensor} is {name}, which NumPy lacks; {cure}")

    def empty(self, shape: Shape, strides: Shape, dtype: Any) -> Any:
        return self._numpy.empty(shape, dtype)

    def flat(self, block: Any, dtype: Any) -> Any:
        return self._numpy.frombuffer(block, dtype)

    def view(self, flat: Any, shape: Shape, strides: Shape, offset: int, alone: bool) -> Any:
        size = flat.itemsize
        # The stride of an axis of one element may be any number at all.
        steps = [step * size if n > 1 else size for n, step in zip(shape, strides, strict=True)]
        return self._numpy.ndarray(shape, flat.dtype, flat.view("u1"), offset * size, steps)


def framework_named(name: Framework, map_location: object = None) -> Torch | NumPy:
    if name not in ("torch", "numpy"):
        raise make_error("invalid_argument", f'framework is "torch" or "numpy", not {name!r}')
    if name == "numpy" and str(map_location) not in ("None", "cpu"):
        raise make_error("invalid_argument", "NumPy's arrays cannot take a map_location")
    try:
        return Torch(map_location) if name == "torch" else NumPy()
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        message = f'framework="{name}" needs it installed: pip install "statedict[{name}]"'
        raise ModuleNotFoundError(message, name=name) from error


def installed_framework() -> Torch | NumPy:
    return framework_named("torch" if importlib.util.find_spec("torch") else "numpy")
