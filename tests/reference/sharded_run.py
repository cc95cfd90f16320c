"""A training run on PyTorch's ranks, which test_sharded.py and heavy/test_killed_run.py fork."""

import datetime
import multiprocessing
import os
import tempfile

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import statedict as sd

# Each rank is forked from a process that has imported all of this, and has no threads.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["torch._dynamo", "torch.distributed.checkpoint.state_dict", "torch.distributed.fsdp", "pytest"]
)


def _as_rank(job, rank, size, meeting, environment, arguments):
    os.environ.update(environment, GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    patience = datetime.timedelta(seconds=60)
    dist.init_process_group("gloo", f"file://{meeting}", patience, size, rank)
    job(*arguments)
    dist.barrier()


def start(job, size, folder, *arguments):
    meeting = os.path.join(tempfile.mkdtemp(dir=folder), "meeting")
    shared = size, meeting, dict(os.environ), arguments
    ranks = [CONTEXT.Process(target=_as_rank, args=(job, rank, *shared)) for rank in range(size)]
    for rank in ranks:
        rank.start()
    return ranks


def ended(ranks, seconds=100):
    """Their exit codes, with None for one that hangs."""
    for rank in ranks:
        rank.join(seconds)
    codes = [rank.exitcode for rank in ranks]
    for rank in ranks:
        rank.kill()
    return codes


def run(job, size, folder, *arguments):
    assert ended(start(job, size, folder, *arguments)) == [0] * size


def new_state(layout="fsdp", seed=0, device="cpu", width=10):
    torch.manual_seed(seed)
    with torch.device(device):
        model = nn.Sequential(nn.Linear(5, width), nn.Tanh(), nn.Linear(width, 1))
    size = dist.get_world_size()
    if "tp" in layout:
        mesh = init_device_mesh("cpu", (size // 2, 2), mesh_dim_names=("dp", "tp"))
        parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    if "fsdp" in layout:
        fully_shard(model, mesh=mesh["dp"] if "tp" in layout else init_device_mesh("cpu", (size,)))
    if layout == "ddp":
        model = nn.parallel.DistributedDataParallel(model)
    adam = torch.optim.AdamW(model.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(adam, [2, 4], 0.5)
    torch.manual_seed(100 * seed + dist.get_rank())
    return {"model": model, "optimizer": adam, "scheduler": scheduler, "rng": sd.RandomState()}


def step(state, number, noise=0.0):
    """Without noise, every rank has the same batch, so that their number does not matter."""
    batch = torch.randn(4, 5, generator=torch.Generator().manual_seed(number))
    state["optimizer"].zero_grad()
    loss = (state["model"](batch + noise * torch.randn(4, 5)) - 1).square().mean()
    loss.backward()
    state["optimizer"].step()
    state["scheduler"].step()
    return loss.item()
