"""C++ actors in other processes receive a Python learner's weights."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import statedict as sd

LEARNER = Path(__file__).parents[2] / "examples" / "actor_learner" / "python" / "learner.py"


@pytest.fixture
def actor(build):
    return build / "examples" / "actor_learner" / "python" / "actor"


@pytest.fixture
def name():
    name = f"test-python-{os.getpid()}"
    yield name
    sd.Channel.remove(name)


def test_an_actor_computes_with_each_version(actor, name):
    torch.manual_seed(0)
    channel = sd.Channel.shared(name)
    with subprocess.Popen([actor, name, "0"], stdout=subprocess.PIPE) as process:
        for version in (3, 4, 10):
            hidden, head = torch.nn.Linear(4, 32), torch.nn.Linear(32, 1)
            channel.publish({"hidden": hidden, "head": head}, version)
            line = next(line for line in process.stdout if int(line.split()[0]) == version)
            steps = torch.tensor([float(word) for word in line.split()[1:]]).view(-1, 6)
            states, directions, chances = steps.split([4, 1, 1], dim=1)
            expected = (head(hidden(states).tanh()) * directions).sigmoid()
            torch.testing.assert_close(chances, expected, atol=1e-5, rtol=0)
    assert sd.Channel.shared(name).subscribe().update()[1]["head"]["bias"].equal(head.bias)


def test_the_example_learns(actor, build):
    environment = os.environ | {"PYTHONPATH": str(build / "python")}
    command = [sys.executable, LEARNER, actor]
    output = subprocess.check_output(command, env=environment, text=True, timeout=300)
    assert output.endswith("The actors have learnt to balance it.\n")
