"""The Python package against `torch.load`: both end with PyTorch tensors."""

import importlib
import sys

from contender import Result, measure
from harness import BUILD, SLACK, Peer, Row, python
from inputs import llama, small_tensors
from peers import torch_load

PT, SMALL_PT = llama("pt"), small_tensors("pt")


def statedict_load(path: str) -> Result:
    sys.path.insert(0, str(BUILD / "python"))
    importlib.import_module("torch")  # Neither side is timed importing it.
    statedict = importlib.import_module("statedict")
    return measure(lambda: statedict.load(path))


ROWS = [
    Row(
        "python-load",
        "statedict.load of a 1 GB .pt, checksums on",
        python(statedict_load, PT),
        [Peer("torch.load", python(torch_load, PT), speedup=3)],
        memory_limit=lambda: PT.size() + SLACK,
    ),
    Row(
        "python-load-small",
        "statedict.load of 50,000 small tensors from a .pt, checksums on",
        python(statedict_load, SMALL_PT),
        [Peer("torch.load", python(torch_load, SMALL_PT), speedup=12)],
    ),
]
