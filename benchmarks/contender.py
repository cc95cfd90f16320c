"""What a Python contender needs to take part in a row. support/contender.hpp is the same for C++.

As a script, it calls one function in this fresh process: contender.py MODULE FUNCTION ARGUMENT...
"""

import importlib
import json
import mmap
import os
import sys
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

CHECK = "STATEDICT_BENCH_CHECK"
WARM = "STATEDICT_BENCH_WARM"


@dataclass
class Result:
    seconds: float
    peak: int | None = None
    """The process's resident bytes at their highest."""
    added: int | None = None
    """How far that is above where the job began."""
    digest: int = 0
    """The sum of the CRC-32s of the tensors that the job gave, in the round that checks results."""


def _status_bytes(key: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition(key)[2].split()[0]) * 1024


def _digest(tensors: Mapping[str, Any]) -> int:
    import torch

    # `view` refuses a tensor that is not row-major in memory.
    arrays = (tensor.view(-1).view(torch.uint8).numpy() for tensor in tensors.values())
    return sum(map(zlib.crc32, arrays)) % 2**32


def _warm_free_memory() -> None:
    """See `warm_free_memory` in support/contender.cpp."""
    if size := int(os.environ.get(WARM, 0)):
        with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as memory:
            memory.madvise(mmap.MADV_HUGEPAGE)
            memory[:: mmap.PAGESIZE] = bytes(len(range(0, size, mmap.PAGESIZE)))


def measure(
    job: Callable[[], Mapping[str, Any] | None], ready: Callable[[], object] = lambda: None
) -> Result:
    """Times `job`, which returns the tensors that it made, if any. Freeing them is not timed.

    `ready` may wait for other processes.
    """
    _warm_free_memory()
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak of the preparations.
    before = _status_bytes("VmRSS:")
    ready()
    start = time.perf_counter()
    tensors = job()
    seconds = time.perf_counter() - start
    peak = _status_bytes("VmHWM:")
    digest = _digest(tensors) if tensors and CHECK in os.environ else 0
    return Result(seconds, peak, peak - before, digest)


if __name__ == "__main__":
    module, function, *arguments = sys.argv[1:]
    if result := getattr(importlib.import_module(module), function)(*arguments):
        print(json.dumps(asdict(result)))
