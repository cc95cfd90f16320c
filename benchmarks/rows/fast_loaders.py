"""The Python package against the loaders that are built for speed.

Each ends with PyTorch tensors in memory that outlive the loader, as `statedict.load` does.
"""

import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

from contender import Result, measure
from harness import BUILD, HERE, Peer, Row, python
from inputs import evict, llama
from slow_server import Address

sys.path += [str(BUILD / "python"), str(HERE.parent / ".deps" / "peers")]
FILE = llama("safetensors")


def with_statedict(library: Any, path: str) -> Any:
    return library.load(path)


def with_streamer(library: Any, path: str) -> Any:
    with library.SafetensorsStreamer() as streamer:
        streamer.stream_file(path)  # By default each tensor owns its memory, and needs no clone.
        return dict(streamer.get_tensors())


def with_ztensor(library: Any, path: str) -> Any:
    import torch

    with library.open(path) as file:
        return {name: torch.from_dlpack(mapped).clone() for name, mapped in file.items()}


def with_pread(library: Any, path: str) -> Any:
    return library.load_file(path, backend="pread")


def with_fastsafetensors(library: Any, path: str, device: str = "cpu") -> Any:
    with library.fastsafe_open([path], nogds=True, device=device) as file:
        return {name: file.get_tensor(name) for name in list(file.keys())}


LOADERS: dict[str, tuple[str, Callable[[Any, str], Any]]] = {
    "statedict": ("statedict", with_statedict),
    "Run:ai's streamer": ("runai_model_streamer", with_streamer),
    "ztensor, clone": ("ztensor", with_ztensor),
    "load_file(backend=pread)": ("safetensors.torch", with_pread),
    "fastsafetensors": ("fastsafetensors", with_fastsafetensors),
}


def load(label: str, path: str, endpoint: str = "", *_served: str) -> Result:
    if endpoint:
        os.environ |= {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "made-up",
            "AWS_SECRET_ACCESS_KEY": "made-up",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0",
        }
    module, job = LOADERS[label]
    importlib.import_module("torch")  # Nobody is timed importing.
    library = importlib.import_module(module)
    return measure(lambda: job(library, path))


PEERS = [Peer(label, python(load, label, FILE), speedup=1) for label in list(LOADERS)[1:]]
IN_BUCKET = (f"s3://b/{FILE.name}", Address(), FILE)
ROWS = [
    Row(
        "loaders-cached", "a 1 GB .safetensors, from Python", python(load, "statedict", FILE), PEERS
    ),
    Row(
        "loaders-cold",
        "the same, not in the page cache",
        python(load, "statedict", FILE),
        PEERS,
        before_each=lambda: evict(FILE),
        page_cache=2**31,
    ),
    Row(
        "loaders-bucket",
        "the same, from the bucket of remote-load",
        python(load, "statedict", *IN_BUCKET),
        [Peer("Run:ai's streamer", python(load, "Run:ai's streamer", *IN_BUCKET), speedup=1)],
    ),
]
