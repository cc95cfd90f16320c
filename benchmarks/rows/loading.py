"""Loading files that are in the page cache. Our side is contenders/loading.cpp."""

import sys
import time
from pathlib import Path

from contender import Result, measure
from harness import BUILD, SLACK, Floor, Peer, Row, cpp, process, python
from inputs import llama, small_tensors
from peers import load_file_and, torch_load


def torch_map(path: str) -> Result:
    import torch

    return measure(lambda: torch.load(path, mmap=True))


def torch_map_and_copy(path: str) -> Result:
    import torch

    model = {name: torch.ones_like(t) for name, t in torch.load(path, mmap=True).items()}
    return measure(lambda: {k: model[k].copy_(t) for k, t in torch.load(path, mmap=True).items()})


PT, SAFETENSORS = llama("pt"), llama("safetensors")
SMALL_PT, SMALL_SAFETENSORS = small_tensors("pt"), small_tensors("safetensors")
HAS_AVX512 = "avx512f" in Path("/proc/cpuinfo").read_text()
MAP_AND_COPY = "torch.load(mmap=True), copy_"

ROWS = [
    Row(
        "load-pt",
        "a 1 GB .pt into new memory, checksums on",
        cpp("loading", "fresh", PT),
        [
            Peer("torch.load", python(torch_load, PT), speedup=7.5 if HAS_AVX512 else 5.5),
            Floor("pread and CRC", cpp("floor", "fresh", PT, "crc"), within=1.25),
            Floor("pread", cpp("floor", "fresh", PT)),
            Floor("statedict, checksums off", cpp("loading", "fresh", PT, "no-crc"), within=1.15),
        ],
        memory_limit=lambda: PT.size() + SLACK,
    ),
    Row(
        "load-unwarmed",
        "a 1 GB .pt into new memory, checksums on, after five idle seconds",
        cpp("loading", "fresh", PT),
        [Peer("torch.load", python(torch_load, PT)), Floor("pread", cpp("floor", "fresh", PT))],
        before_each=lambda: time.sleep(5),
        warmed=False,
    ),
    Row(
        "load-safetensors",
        "a 1 GB .safetensors into new memory",
        cpp("loading", "fresh", SAFETENSORS),
        [
            Peer("load_file, clone", python(load_file_and, SAFETENSORS, "clone"), speedup=3.5),
            Floor("pread", cpp("floor", "fresh", SAFETENSORS)),
        ],
        memory_limit=lambda: SAFETENSORS.size() + SLACK,
    ),
    Row(
        "load-existing",
        "a 1 GB .pt into a model's existing buffers, checksums off",
        cpp("loading", "existing", PT, "no-crc"),
        [
            Peer(MAP_AND_COPY, python(torch_map_and_copy, PT), speedup=1),
            Floor("pread", cpp("floor", "existing", PT)),
        ],
        memory_limit=lambda: SLACK,
    ),
    Row(
        "load-existing-checked",
        "a 1 GB .pt into a model's existing buffers, checksums on",
        cpp("loading", "existing", PT, "crc"),
        [
            Peer(MAP_AND_COPY, python(torch_map_and_copy, PT), speedup=0.9),
            Floor("pread and CRC", cpp("floor", "existing", PT, "crc")),
        ],
        memory_limit=lambda: SLACK,
    ),
    Row(
        "load-existing-one-pass",
        "a 1 GB .pt into a model's existing buffers, checksums on, all_or_nothing off",
        cpp("loading", "existing", PT, "one-pass"),
        [
            Peer(MAP_AND_COPY, python(torch_map_and_copy, PT), speedup=0.9),
            Floor("pread and CRC", cpp("floor", "existing", PT, "crc")),
        ],
        memory_limit=lambda: SLACK,
    ),
    Row(
        "load-float32",
        "a 1 GB bfloat16 .safetensors to float32, in new memory",
        cpp("loading", "float32", SAFETENSORS),
        [
            Peer("load_file, float", python(load_file_and, SAFETENSORS, "float"), speedup=4),
            Floor("pread and widen", cpp("floor", "float32", SAFETENSORS)),
        ],
        memory_limit=lambda: 2 * SAFETENSORS.size() + SLACK,
    ),
    Row(
        "load-transposed",
        "a 1 GB .safetensors into new memory, every matrix transposed",
        cpp("loading", "transposed", SAFETENSORS),
        [
            Peer(
                "load_file, t().contiguous()",
                python(load_file_and, SAFETENSORS, "transpose"),
                speedup=6,
            ),
            Floor("pread", cpp("floor", "fresh", SAFETENSORS)),
        ],
        memory_limit=lambda: SAFETENSORS.size() + SLACK,
    ),
    Row(
        "load-small-pt",
        "50,000 small tensors from a .pt, checksums on",
        cpp("loading", "fresh", SMALL_PT),
        [
            Peer("torch.load", python(torch_load, SMALL_PT), speedup=60),
            Floor("pread and CRC", cpp("floor", "fresh", SMALL_PT, "crc")),
        ],
    ),
    Row(
        "load-small-safetensors",
        "50,000 small tensors from a .safetensors",
        cpp("loading", "fresh", SMALL_SAFETENSORS),
        [
            Peer("load_file", python(load_file_and, SMALL_SAFETENSORS, "nothing"), speedup=20),
            Floor("pread", cpp("floor", "fresh", SMALL_SAFETENSORS)),
        ],
    ),
    Row(
        "map",
        "a 1 GB .pt mapped, not loaded: no tensor's bytes are read",
        cpp("loading", "mapped", PT),
        [Peer("torch.load(mmap=True)", python(torch_map, PT))],
    ),
    Row(
        "inspect",
        "statedict inspect of a 1 GB .pt, the whole process",
        process(BUILD / "statedict", "inspect", PT),
        [Peer("import torch", process(sys.executable, "-c", "import torch"), speedup=100)],
    ),
]
