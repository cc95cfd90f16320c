"""A linear regression in PyTorch. Run as a script, it writes what the demo reads.

run.pt        the model and its Adam after 10 steps
reference.pt  the data, and the model after 10 more
"""

import argparse
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

STEPS = 10


class Run:
    def __init__(self) -> None:
        torch.manual_seed(0)
        self.inputs, self.targets = torch.randn(16, 5), torch.randn(16, 3)
        self.model = nn.Linear(5, 3)
        self.optimizer = torch.optim.Adam(
            self.model.parameters(), lr=0.02, betas=(0.8, 0.99), weight_decay=0.01
        )

    def train(self, steps: int) -> None:
        for _ in range(steps):
            self.optimizer.zero_grad()
            functional.mse_loss(self.model(self.inputs), self.targets).backward()
            self.optimizer.step()


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes run.pt and reference.pt.")
    parser.add_argument("folder", type=Path, nargs="?", default=Path(__file__).parent / "data")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    run = Run()
    run.train(STEPS)
    stopped = {"model": run.model.state_dict(), "optimizer": run.optimizer.state_dict()}
    torch.save(stopped, folder / "run.pt")
    run.train(STEPS)
    reference = {"inputs": run.inputs, "targets": run.targets, "unbroken": run.model.state_dict()}
    torch.save(reference, folder / "reference.pt")


if __name__ == "__main__":
    main()
