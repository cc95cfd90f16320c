"""Where in a tensor's memory the native module is to write."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from . import _devices
from ._data import make_error
from ._describe import check_storage
from ._sharded import is_sharded, own_part
from ._state import is_torch


class Place:
    """The memory of a tensor or an array, or a copy on the host. Tied tensors share `copies`."""

    def __init__(self, name: str, tensor: Any, copies: dict[object, Any]) -> None:
        def refusal(text: str) -> Exception:
            return make_error("unsupported", f"{name} is {text}")

        self._tensor = tensor
        self._own, self.part = own_part(tensor, refusal)
        self._memory = self._own
        self.device: _devices.DeviceStorage | None = None
        if is_torch(tensor):
            self._expect_plain(refusal)
            self._take_tensor(copies)
        else:
            size, (self.address, is_read_only) = tensor.itemsize, tensor.__array_interface__["data"]
            is_odd = any(n < 0 or n % size for n in (self.address, *tensor.strides))
            if is_read_only or is_odd or not tensor.dtype.isnative:
                message = f"{name} is read-only, reversed or not aligned"
                raise make_error("invalid_argument", message)
            self.strides = [step // size for step in tensor.strides]
        self.dtype = str(tensor.dtype).removeprefix("torch.")
        self.shape = list(self._own.shape)

    def _expect_plain(self, refusal: Callable[[str], Exception]) -> None:
        torch, own = sys.modules["torch"], self._own
        if (
            type(own).__torch_dispatch__ != torch.Tensor.__torch_dispatch__
            or torch.nn.parameter.is_lazy(own)
            or own.is_meta
            or own.is_quantized
            or own.layout != torch.strided
        ):
            raise refusal("no plain, dense tensor with memory of its own")
        check_storage(own, refusal)

    def _take_tensor(self, copies: dict[object, Any]) -> None:
        own = self._own
        flags = own.is_conj(), own.is_neg()
        if not _devices.has_addresses(own) or any(flags):
            view = own.device, own.data_ptr(), own.dtype, own.shape, own.stride(), flags
            if view not in copies:
                copies[view] = sys.modules["torch"].empty(own.shape, dtype=own.dtype, device="cpu")
            self._memory = copies[view]
        elif not _devices.is_on_host(own):
            self.device = _devices.DeviceStorage(own)
        self.address, self.strides = self._memory.data_ptr(), list(self._memory.stride())

    def written(self) -> None:
        if self._memory is not self._own:
            self._own.detach().copy_(self._memory)
        elif is_torch(self._tensor):
            sys.modules["torch"].autograd.graph.increment_version(self._tensor)


def new_like(tensor: Any, dtype: Any, device: Any) -> Any:
    """An unwritten tensor of that shape, which is sharded as `tensor` is."""
    torch = sys.modules["torch"]
    if not is_sharded(tensor):
        return torch.empty_like(tensor, dtype=dtype, device=device)
    with torch.no_grad():
        own = torch.empty_like(tensor.to_local(), dtype=dtype, device=device)
    layout = {"shape": tensor.shape, "stride": tensor.stride()}
    return type(tensor).from_local(own, tensor.device_mesh, tensor.placements, **layout)


class Materialized:
    """Gives a tensor on the meta device memory. It stays the object that optimizers know."""

    def __init__(self, tensor: Any, map_location: Any) -> None:
        torch = sys.modules["torch"]
        device = torch.device(map_location or torch.get_default_device())
        if is_sharded(tensor):
            device = torch.device(tensor.device_mesh.device_type)
        self._tensor, self._is_swapped = tensor, False
        self.real = new_like(tensor, tensor.dtype, "cpu" if device.type == "meta" else device)
        self._other = self.real.detach()
        if isinstance(tensor, torch.nn.Parameter):
            self._other = torch.nn.Parameter(self._other, tensor.requires_grad)
        vars(self._other).update(vars(tensor))

    def swap_in(self, wanted: bool) -> None:
        if wanted != self._is_swapped:
            sys.modules["torch"].utils.swap_tensors(self._tensor, self._other)
            self._is_swapped = wanted
