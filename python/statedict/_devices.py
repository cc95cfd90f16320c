"""Lets a load reach a tensor on an accelerator, one staging buffer at a time."""

from __future__ import annotations

import sys
from typing import Any


def is_on_host(tensor: Any) -> bool:
    return bool(tensor.is_cpu)


def has_addresses(tensor: Any) -> bool:
    """False on devices that keep their tensors in no storage of bytes."""
    return tensor.device.type in ("cpu", "cuda", "xpu")


class DeviceStorage:
    """The storage of one tensor. The native module calls it from several threads."""

    def __init__(self, tensor: Any) -> None:
        self._torch = torch = sys.modules["torch"]
        storage = tensor.untyped_storage()
        self._bytes = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
        self._start = storage.data_ptr()
        self.space = sys.intern(str(tensor.device))
        # The copies run on other threads' streams, which would not wait for this one's work.
        getattr(torch, tensor.device.type).synchronize(tensor.device)

    def _pair(self, address: int, host: memoryview) -> tuple[Any, Any]:
        own = self._bytes[address - self._start :][: len(host)]
        return own, self._torch.frombuffer(host, dtype=self._torch.uint8)

    def upload(self, address: int, host: memoryview) -> None:
        own, staged = self._pair(address, host)
        with self._torch.inference_mode():
            own.copy_(staged)

    def download(self, address: int, host: memoryview) -> None:
        own, staged = self._pair(address, host)
        staged.copy_(own)
