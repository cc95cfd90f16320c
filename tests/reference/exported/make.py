"""Exports a small model with the PyTorch that runs it: `python make.py FILE`.

The files beside this one come from PyTorch 2.7 and 2.8, whose layouts later releases do not write.
"""

import sys

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
        self.norm = nn.BatchNorm2d(3)
        self.head, self.tied = nn.Linear(3, 3, False), nn.Linear(3, 3, False)
        self.tied.weight = self.head.weight
        self.register_buffer("narrow", torch.zeros(3, dtype=torch.bfloat16))
        self.register_buffer("mask", torch.tensor([1.0, 0, 1]), persistent=False)
        for tensor in self.state_dict().values():
            tensor.copy_(torch.arange(tensor.numel()).reshape(tensor.shape) + 1)

    def forward(self, x):
        return self.tied(self.head(self.norm(self.conv(x)).flatten(1))) * self.mask


def export(path):
    program = torch.export.export(Model().eval(), (torch.ones(1, 2, 2, 2),))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It has the paths of the machine.
    torch.export.save(program, path)


if __name__ == "__main__":
    export(sys.argv[1])
