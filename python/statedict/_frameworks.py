"""Makes tensors over the memory that the native module has filled, without a copy."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from typing import Any, Literal

from ._data import Global, make_error

Framework = Literal["torch", "numpy"]
Shape = tuple[int, ...]


class Torch:
    def __init__(self, map_location: Any = None) -> None:
        import torch

        self._torch = torch
        # A file's own devices are not kept, so each storage counts as coming from the CPU.
        if isinstance(map_location, Mapping):
            map_location = map_location.get("cpu")
        elif callable(map_location):
            map_location = getattr(map_location(torch.UntypedStorage(1), "cpu"), "device", None)
        self._device = torch.device("cpu" if map_location is None else map_location)

    def reference(self, name: str) -> Any:
        # Not `getattr`, by which a file could make PyTorch import one of its lazy submodules.
        found = vars(self._torch).get(name[len("torch.") :]) if name[:6] == "torch." else None
        return found if isinstance(found, self._torch.dtype) else Global(name)

    def dtype(self, name: str, tensor: str) -> Any:
        if not hasattr(self._torch, name):
            message = f"{tensor} is {name}, which PyTorch {self._torch.__version__} lacks"
            raise make_error("unsupported", message)
        return getattr(self._torch, name)

    def empty(self, shape: Shape, strides: Shape, dtype: Any) -> Any:
        return self._torch.empty_strided(shape, strides, dtype=dtype, device=self._device)

    def flat(self, block: Any, dtype: Any) -> Any:
        flat = self._torch.frombuffer(block, dtype=dtype)
        return flat if self._device.type == "cpu" else flat.to(self._device)

    def view(self, flat: Any, shape: Shape, strides: Shape, offset: int, alone: bool) -> Any:
        if alone:
            return flat.as_strided_(shape, strides, offset)
        return flat.as_strided(shape, strides, offset).detach()  # Autograd must see no view.


class NumPy:
    def __init__(self) -> None:
        import numpy

        self._numpy = numpy

    def reference(self, name: str) -> Any:
        return Global(name)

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
