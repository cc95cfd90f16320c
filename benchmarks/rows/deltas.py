"""Deltas and stored channels. Our side and the floors are contenders/delta/delta.cpp."""

import os
import shutil
import sys
from pathlib import Path

from contender import Result, measure
from harness import BUILD, INPUTS, SLACK, Floor, Input, Peer, Row, cpp, python
from inputs import llama, remove_outputs
from slow_server import Address

sys.path[:0] = [str(BUILD / "python"), str(Path(__file__).parents[2] / ".deps" / "peers")]
MODEL, FIGURE = llama("safetensors"), INPUTS / "bytes-for-each-change.pt"
OURS, THEIRS = INPUTS / "compressed.delta", INPUTS / "compressed.znn"


def download_weights(path: str) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copy(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors"), path)


REAL = Input("smollm2.safetensors", download_weights)


def bytes_for_each_change() -> tuple[str, bool]:
    import statedict

    size = statedict.load(FIGURE, "numpy")
    return f"{size:.2f} bytes for each changed weight, against 1.7", size <= 1.7


def compress(path: str) -> Result:
    import statedict

    def job() -> None:
        statedict.save(weights, OURS, durable=False)

    weights = statedict.load(path)
    OURS.unlink(missing_ok=True)
    return measure(job)


def zipnn_compress(path: str) -> Result:
    """On all the bytes at once, which is its fastest way."""
    import zipnn

    def job() -> None:
        THEIRS.write_bytes(compressor.compress(data))

    data, threads = bytearray(Path(path).read_bytes()), len(os.sched_getaffinity(0))
    compressor = zipnn.ZipNN(bytearray_dtype="bfloat16", threads=threads)
    THEIRS.unlink(missing_ok=True)
    return measure(job)


def size_beside_zipnn() -> tuple[str, bool]:
    ours, theirs = (path.stat().st_size / REAL.size() for path in (OURS, THEIRS))
    return f"{ours:.1%} of the size, against 1.03 times {theirs:.1%}", ours <= 1.03 * theirs


ROWS = [
    Row(
        "delta-make",
        "a delta of 1 GB of bfloat16 in memory, of which 1% has changed",
        cpp("delta", "make", MODEL, FIGURE),
        [Floor("reading both versions", cpp("delta", "read-both", MODEL), within=2)],
        memory_limit=lambda: SLACK,
        other_target=bytes_for_each_change,
    ),
    Row(
        "delta-update",
        "a subscriber patches that model in place, and checks it",
        cpp("delta", "update", MODEL, INPUTS / "saved-channel"),
        [Floor("reading the model", cpp("delta", "read-one", MODEL), within=1.5)],
        memory_limit=lambda: SLACK,
        before_each=remove_outputs,
    ),
    Row(
        "delta-remote",
        "that change from publish to update, through the bucket of remote-load",
        cpp("delta", "publish", MODEL, Address()),
        [Peer("our whole save and load", cpp("delta", "save-and-load", MODEL, Address()), 10)],
        before_each=remove_outputs,
    ),
    Row(
        "delta-compress",
        "SmolLM2's 269 MB of bfloat16 from memory to a file, without a base",
        python(compress, REAL),
        [Peer("ZipNN", python(zipnn_compress, REAL), speedup=1)],
        other_target=size_beside_zipnn,
        page_cache=2**29,
    ),
]
