"""What test_ranks.py runs on PyTorch's ranks: ranks.py JOB RANKS FOLDER."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed._shard import sharded_tensor, sharding_spec
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

WHOLE = torch.arange(35.0).reshape(5, 7)


def make_net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))


def train(net, adam):
    adam.zero_grad()
    net(torch.ones(2, 3)).square().sum().backward()
    adam.step()


def save_pieces(rank, folder):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    cuts = [(Shard(0), Shard(1)), (Shard(0), Shard(0)), (Replicate(), Shard(1))]
    state = {f"d{i}": distribute_tensor(WHOLE, mesh, cut) for i, cut in enumerate(cuts)}
    spec = sharding_spec.ChunkShardingSpec(0, [f"rank:{i}/cpu" for i in range(4)])
    state["sharded"] = sharded_tensor.empty(spec, 5, 7)
    for shard in state["sharded"].local_shards():
        shard.tensor.copy_(WHOLE[shard.metadata.shard_offsets[0] :][: len(shard.tensor)])
    net = parallelize_module(make_net(), mesh["tp"], {"0": ColwiseParallel()})
    state["net"] = fully_shard(net, mesh=mesh["dp"]).state_dict()
    torch.save(state | {"epoch": 3}, folder / f"model_rank_{rank}.pt")


def resume(rank, folder):
    """Goes on from what C++ saved, for one step."""
    net = fully_shard(make_net(), mesh=init_device_mesh("cpu", (2,)))
    adam = torch.optim.Adam(net.parameters())
    train(net, adam)
    state = {"model": net.state_dict(), "optimizer": adam.state_dict()}
    dcp.load(state, checkpoint_id=folder / "two")
    net.load_state_dict(state["model"])
    adam.load_state_dict(state["optimizer"])
    train(net, adam)
    whole = {name: tensor.full_tensor() for name, tensor in net.state_dict().items()}
    if rank == 0:
        torch.save(whole, folder / "resumed.pt")


def main(rank):
    job, ranks, folder = sys.argv[1:]
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/.meeting", rank=rank, world_size=int(ranks))
    globals()[job](rank, Path(folder))
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, nprocs=int(sys.argv[2]), start_method="fork")
