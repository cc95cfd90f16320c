"""The Python package against the loaders that are built for speed."""

import importlib
import os
import sys

from contender import Result, measure
from harness import BUILD, HERE, Peer, Row, python
from inputs import evict, llama
from loaders import LOADERS
from slow_server import Address

sys.path += [str(BUILD / "python"), str(HERE.parent / ".deps" / "peers")]
FILE = llama("safetensors")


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
