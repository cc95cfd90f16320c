"""A run's checkpoints on two gloo ranks, beside torch.distributed.checkpoint, and in a bucket."""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from contender import WARM, Result, measure
from harness import BUILD, INPUTS, MIB, Peer, Row, python
from inputs import llama, remove_outputs
from slow_server import Address

sys.path.insert(0, str(BUILD / "python"))
MODEL, RUN = llama("safetensors"), INPUTS / "saved-run"
Job = Callable[[], Any]


def our_job(kind: str, state: Any, group: Any) -> Job:
    import statedict

    folder = statedict.CheckpointFolder(RUN, group=group)
    folder.save_async(1, state).result()
    jobs: dict[str, Job] = {
        "save": lambda: folder.save(2, state),
        "restore": lambda: folder.restore(state),
        "async": lambda: folder.save_async(2, state),
    }
    return jobs[kind]


def their_job(kind: str, state: Any, group: Any) -> Job:
    import torch.distributed.checkpoint as dcp

    dcp.async_save(state, checkpoint_id=RUN / "1", process_group=group).result()
    jobs: dict[str, Job] = {
        "save": lambda: dcp.save(state, checkpoint_id=RUN / "2"),
        "restore": lambda: dcp.load(state, checkpoint_id=RUN / "1"),
        "async": lambda: dcp.async_save(state, checkpoint_id=RUN / "2", process_group=group),
    }
    return jobs[kind]


def as_rank(rank: int, meeting: str, side: str, kind: str, source: str) -> Result:
    """Each side has saved once before, as in a run."""
    import torch
    import torch.distributed as dist
    from safetensors.torch import load_file
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    torch.set_num_threads(1)  # As torchrun has it.
    dist.init_process_group("gloo", f"file://{meeting}", world_size=2, rank=rank)
    mesh = init_device_mesh("cpu", (2,))
    state = {
        name: distribute_tensor(tensor, mesh, [Shard(0)], src_data_rank=None).clone()
        for name, tensor in load_file(source).items()
    }
    work = (our_job if side == "ours" else their_job)(kind, state, dist.new_group())
    returned = []

    def job() -> None:
        returned.append(work())
        dist.barrier()

    result = measure(job, dist.barrier)
    if kind == "async":
        returned[0].result()
    dist.destroy_process_group()
    return result


def on_two_ranks(*job: str) -> Result:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    os.environ[WARM] = str(int(os.environ.get(WARM, 0)) // 2)
    with tempfile.TemporaryDirectory() as folder:
        meeting = os.path.join(folder, "meeting")
        other = multiprocessing.get_context("fork").Process(target=as_rank, args=(1, meeting, *job))
        other.start()
        result = as_rank(0, meeting, *job)
        other.join()
    return result


def upload(endpoint: str, source: str) -> Result:
    import statedict

    def job() -> None:
        statedict.save(state, "s3://b/saved.pt")

    keys = dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "made-up")
    os.environ.update(keys, AWS_ENDPOINT_URL=endpoint, AWS_EC2_METADATA_DISABLED="true")
    state = statedict.load(source)
    return measure(job)


ROWS = [
    *(
        Row(
            f"ranks-{kind}",
            job,
            python(on_two_ranks, "ours", kind, MODEL),
            [Peer(peer, python(on_two_ranks, "theirs", kind, MODEL), speedup)],
            before_each=remove_outputs,
            page_cache=2**31,
        )
        for kind, job, peer, speedup in [
            ("save", "two gloo ranks save 1 GB of DTensors, durably", "dcp.save", 2),
            ("restore", "they restore it, checked and all or nothing", "dcp.load", 3),
            ("async", "how long a background save holds them", "dcp.async_save", 1),
        ]
    ),
    Row(
        "remote-upload",
        "1 GB from memory to the bucket of remote-load",
        python(upload, Address(), MODEL),
        [],
        memory_limit=lambda: 256 * MIB,
        before_each=remove_outputs,
        page_cache=2**30,
    ),
]
