"""The network in PyTorch. Run as a script, it trains briefly and writes what the demo reads.

convnet.pt    the state_dict
reference.pt  a random input, and PyTorch's output for it
"""

import argparse
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

INPUT_SHAPE = (2, 9, 6)
CLASSES = 10


class ConvBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size=(3, 2))
        self.norm = nn.BatchNorm2d(out_channels)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.norm(self.conv(x))


class ConvNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv_blocks = nn.Sequential(ConvBlock(2, 4), ConvBlock(4, 6))
        self.norm1 = nn.BatchNorm2d(6)
        self.fc1 = nn.Linear(120, 12)
        self.fc2 = nn.Linear(12, CLASSES)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.norm1(self.conv_blocks(x))
        x = functional.relu(self.fc1(x.flatten(1)))
        return functional.log_softmax(self.fc2(x), dim=1)


def trained(seed: int = 0) -> ConvNet:
    """A network in evaluation mode, trained until no tensor still has its initial value.

    A new BatchNorm is nearly the identity, and would hide a port that ignores its weights.
    """
    torch.manual_seed(seed)
    net = ConvNet()
    inputs, labels = torch.randn(32, *INPUT_SHAPE), torch.randint(CLASSES, (32,))
    optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
    for _ in range(10):
        optimizer.zero_grad()
        functional.nll_loss(net(inputs), labels).backward()
        optimizer.step()
    return net.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes convnet.pt and reference.pt.")
    parser.add_argument("folder", type=Path, nargs="?", default=Path(__file__).parent / "data")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    net = trained()
    torch.save(net.state_dict(), folder / "convnet.pt")
    x = torch.randn(1, *INPUT_SHAPE)
    with torch.no_grad():
        torch.save({"input": x, "output": net(x)}, folder / "reference.pt")


if __name__ == "__main__":
    main()
