"""Loading into LibTorch. Both sides are in contenders/libtorch/libtorch.cpp."""

from harness import MIB, Floor, Peer, Row, cpp
from inputs import llama

PT = llama("pt")

ROWS = [
    Row(
        "load-libtorch",
        "a 1 GB .pt into a LibTorch module, checksums on",
        cpp("libtorch", "load", PT),
        [
            Peer("pickle_load, copy_", cpp("libtorch", "pickle_load", PT), speedup=3),
            Floor("pread and CRC", cpp("floor", "existing", PT, "crc")),
        ],
        memory_limit=lambda: 64 * MIB,
    ),
]
