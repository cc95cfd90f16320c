"""Trains a step with DeepSpeed on two ranks, for each stage: zero_run.py FOLDER."""

import os
import sys

import torch
from torch import nn


def main(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    os.environ.update(GLOO_SOCKET_IFNAME="lo", DS_ACCELERATOR="cpu", MASTER_ADDR="127.0.0.1")
    import deepspeed
    from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

    # Its shared-memory collectives would be compiled first, and gloo's do as well.
    deepspeed.comm.torch.build_shm_op = lambda: None
    deepspeed.init_distributed(
        "gloo", False, init_method=f"file://{sys.argv[1]}/meeting", rank=rank, world_size=2
    )
    for stage in (1, 2, 3):
        net = nn.Sequential(nn.Linear(5, 5), nn.Linear(5, 5), nn.Linear(5, 3), nn.Linear(3, 1))
        net[1].weight = net[0].weight
        net[2].weight.requires_grad = False
        net.register_buffer("scale", torch.rand(3))
        net.register_buffer("count", torch.tensor(7))
        groups = [
            {"params": [p for p in net.parameters() if p.ndim == n and p.requires_grad]}
            for n in (1, 2)
        ]
        config = {"train_micro_batch_size_per_gpu": 2, "bf16": {"enabled": True}}
        config["zero_optimization"] = {"stage": stage, "reduce_bucket_size": 100}
        engine, *_ = deepspeed.initialize(
            model=net, optimizer=torch.optim.Adam(groups), config=config
        )
        engine.backward(engine(torch.randn(2, 5).bfloat16()).sum())
        engine.step()
        engine.save_checkpoint(folder := f"{sys.argv[1]}/{stage}")
        if rank == 0:
            torch.save(get_fp32_state_dict_from_zero_checkpoint(folder), f"{folder}.pt")


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
