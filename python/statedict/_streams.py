"""File objects and buffers, in place of paths."""

from __future__ import annotations

import io
import os
import shutil
import stat
import tempfile
import weakref
from collections.abc import Callable
from typing import Any

from ._data import make_error

_LARGEST_IN_MEMORY = 32 << 20


class _DiskFile:
    """A file from `start` on, for several threads. It has a descriptor of its own."""

    def __init__(self, descriptor: int, start: int) -> None:
        self._descriptor, self._start = os.dup(descriptor), start
        weakref.finalize(self, os.close, self._descriptor)
        self.size = max(os.fstat(descriptor).st_size - start, 0)

    def read_at(self, offset: int, out: memoryview) -> None:
        while out:
            count = os.preadv(self._descriptor, [out], self._start + offset)
            if count == 0:
                raise make_error("io", "the file was cut short after it was opened")
            offset, out = offset + count, out[count:]


def _is_on_disk(file: Any) -> bool:
    """A wrapper such as gzip's has a descriptor too, but other bytes."""
    raw = file.raw if isinstance(file, io.BufferedReader | io.BufferedRandom) else file
    return isinstance(raw, io.FileIO) and stat.S_ISREG(os.fstat(raw.fileno()).st_mode)


def _expect_binary(file: Any) -> None:
    if isinstance(file, io.TextIOBase):
        raise TypeError("the file is open as text; open it in binary mode")


def readable(source: Any) -> object:
    """What the native module opens. A file is taken from its position to its end."""
    if isinstance(source, str | os.PathLike):
        return source
    if not hasattr(source, "read") or hasattr(source, "madvise"):
        view = memoryview(source)
        return view if view.c_contiguous else memoryview(view.tobytes())
    _expect_binary(source)
    if isinstance(source, io.BytesIO) or _is_on_disk(source):
        start = source.tell()
        source.seek(0, os.SEEK_END)
        if isinstance(source, io.BytesIO):
            return memoryview(source.getvalue())[start:]
        source.flush()
        return _DiskFile(source.fileno(), start)
    # Any other may be slow to seek, or unable to, so it is read once and in order.
    head = bytearray()
    while len(head) < _LARGEST_IN_MEMORY:
        if not (more := source.read(_LARGEST_IN_MEMORY)):
            return memoryview(head)
        head += more
    with tempfile.TemporaryFile() as spool:
        spool.write(head)
        shutil.copyfileobj(source, spool, 4 << 20)
        spool.flush()
        return _DiskFile(spool.fileno(), 0)


def writer(file: Any) -> Callable[[bytes], None]:
    _expect_binary(file)

    def write(data: bytes) -> None:
        # A raw file may take only a part.
        while (count := file.write(data)) is not None and count < len(data):
            data = data[count:]
        if count is None and isinstance(file, io.RawIOBase):
            raise BlockingIOError("the file takes no more bytes without blocking")

    return write
