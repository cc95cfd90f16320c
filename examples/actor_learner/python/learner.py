"""A PyTorch learner that teaches C++ actors, each in its own process, to balance a pole.

usage: learner.py ACTOR_PROGRAM
"""

import contextlib
import itertools
import os
import subprocess
import sys
from collections import OrderedDict
from collections.abc import Iterator

import torch
from torch import nn

import statedict

ACTORS = 2
LONGEST_EPISODE = 200
STEPS_PER_BATCH = 3000
MOST_BATCHES = 300
GOAL = 195
DISCOUNT = 0.98


@contextlib.contextmanager
def run_actors(program: str, channel: str) -> Iterator[Iterator[str]]:
    """Yields the lines that the actors write, from each in turn."""
    with contextlib.ExitStack() as stack:
        pipes = []
        for seed in range(ACTORS):
            actor = subprocess.Popen([program, channel, str(seed)], stdout=subprocess.PIPE)
            pipes.append(stack.enter_context(actor).stdout)
        yield (pipe.readline().decode() for pipe in itertools.cycle(pipes) if pipe)


def parse_episode(line: str) -> tuple[int, torch.Tensor]:
    """The version that played it, and for each step the state, the direction and its chance."""
    if not line:
        raise RuntimeError("an actor has ended")
    version, *numbers = line.split()
    return int(version), torch.tensor([float(number) for number in numbers]).view(-1, 6)


def returns(steps: int) -> torch.Tensor:
    """Each step earns 1. A pole that still stands at the end counts as standing for ever."""
    left = torch.arange(steps, 0, -1)
    lost = torch.zeros(steps) if steps == LONGEST_EPISODE else DISCOUNT**left
    return (1 - lost) / (1 - DISCOUNT)


def improve(net: nn.Module, optimizer: torch.optim.Optimizer, batch: list[torch.Tensor]) -> None:
    """A policy gradient with PPO's clipped ratio, which allows for episodes from older weights."""
    states, directions, chances = torch.cat(batch).split([4, 1, 1], dim=1)
    gains = torch.cat([returns(len(episode)) for episode in batch]).unsqueeze(1)
    advantages = (gains - gains.mean()) / (gains.std() + 1e-6)
    for _ in range(4):
        ratio = (net(states) * directions).sigmoid() / chances
        optimizer.zero_grad()
        (-torch.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()).backward()
        optimizer.step()


def learn(channel: statedict.Channel, lines: Iterator[str]) -> bool:
    # The names are those of the actors' struct.
    net = nn.Sequential(OrderedDict(hidden=nn.Linear(4, 32), tanh=nn.Tanh(), head=nn.Linear(32, 1)))
    optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
    for version in range(MOST_BATCHES):
        channel.publish(net, version)
        batch, steps = [], 0
        while steps < STEPS_PER_BATCH:
            played, episode = parse_episode(next(lines))
            if played >= version - 1:  # Older episodes were waiting in the pipe.
                batch.append(episode)
                steps += len(episode)
        length = steps / len(batch)
        print(f"version {version}: the pole stands for {length:.1f} of {LONGEST_EPISODE} steps")
        if length >= GOAL:
            return True
        improve(net, optimizer, batch)
    return False


def main(program: str) -> int:
    torch.set_num_threads(1)  # The actors need the other CPUs.
    torch.manual_seed(0)
    name = f"cartpole-{os.getpid()}"
    try:
        with run_actors(program, name) as lines:
            learnt = learn(statedict.Channel.shared(name), lines)
    finally:
        statedict.Channel.remove(name)
    print("The actors have learnt to balance it." if learnt else "They did not learn.")
    return 0 if learnt else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
