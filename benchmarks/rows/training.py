"""What training adds: saving in the background, and consolidating a distributed checkpoint."""

import os
import sys
import warnings

from contender import Result, measure
from harness import BUILD, INPUTS, SLACK, Floor, Input, Peer, Row, cpp, python
from inputs import llama, remove_outputs

sys.path.insert(0, str(BUILD / "python"))
PT, OUT = llama("pt"), INPUTS / "saved.pt"


def write_distributed(path: str) -> None:
    import torch
    import torch.distributed.checkpoint as dcp

    warnings.simplefilter("ignore")
    dcp.save(torch.load(os.fspath(PT)), checkpoint_id=path)


def torch_consolidate(folder: str, out: str) -> Result:
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    warnings.simplefilter("ignore")
    return measure(lambda: dcp_to_torch_save(folder, out))


def second_save_async(source: str, out: str) -> Result:
    import statedict

    def job() -> None:
        statedict.save_async(state, out, durable=False)

    state = statedict.load(source)
    statedict.save_async(state, out, durable=False).result()
    return measure(job)


def one_copy(source: str) -> Result:
    import torch

    def job() -> None:
        for name, tensor in state.items():
            spare[name].copy_(tensor)

    state, spare = torch.load(source), torch.load(source)
    return measure(job)


FOLDER = Input("llama-distributed", write_distributed)

ROWS = [
    Row(
        "save-async",
        "how long a second statedict.save_async of 1 GB holds up its caller",
        python(second_save_async, PT, OUT),
        [Floor("copy_ into tensors that exist", python(one_copy, PT), within=1.5)],
        before_each=remove_outputs,
    ),
    Row(
        "consolidate",
        "a 1 GB distributed checkpoint to one .pt, not durable",
        cpp("converting", "copied", FOLDER, OUT),
        [Peer("dcp_to_torch_save", python(torch_consolidate, FOLDER, OUT), speedup=4)],
        memory_limit=lambda: SLACK,
        before_each=remove_outputs,
        page_cache=2**31,
    ),
]
