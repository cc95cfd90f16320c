"""Training runs that pass from Python to C++ and back, against runs that never stopped."""

import runpy
import subprocess
from pathlib import Path

import pytest
import torch
from torch import nn, optim

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
LEG = 6

OPTIMIZERS = [
    ("SGD", {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.01}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("Adam", {"betas": (0.8, 0.95), "eps": 1e-6, "weight_decay": 0.01}),
    ("AdamW", {"amsgrad": True, "betas": (0.9, 0.5), "weight_decay": 0.1}),
    ("RMSprop", {"alpha": 0.9}),
    ("RMSprop", {"centered": True, "momentum": 0.5, "eps": 1e-4, "weight_decay": 0.01}),
    ("Adagrad", {"lr_decay": 0.05, "initial_accumulator_value": 0.01, "weight_decay": 0.01}),
]


@pytest.fixture
def program(build):
    def run(name, *arguments):
        if "torch" in name and not (build / name).exists():
            pytest.skip("statedict::torch is not part of this build")
        result = subprocess.run(
            [build / name, *map(str, arguments)], capture_output=True, text=True, timeout=120
        )
        assert result.returncode == 0, result.stdout + result.stderr

    return run


def distance(a, b):
    pairs = zip(a.parameters(), b.parameters(), strict=True)
    return torch.stack([(x - y).abs().max() for x, y in pairs]).max().item()


class Training(nn.Module):
    """The twin of `Training` in tests/torch/support.hpp."""

    def __init__(self, name, options, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.late, self.rare, self.never = (nn.Parameter(torch.randn(2)) for _ in range(3))
        self.layers = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Dropout(0.25), nn.Linear(6, 2))
        groups = [
            {"params": [self.late, self.rare, self.never], "lr": 0.01},
            {"params": self.layers.parameters()},
        ]
        self.optimizer = getattr(optim, name)(groups, lr=0.02, **options)
        self.scheduler = optim.lr_scheduler.StepLR(self.optimizer, 4, 0.5)
        self.step = 0

    def run(self, steps):
        for _ in range(steps):
            x = torch.randn(8, 4)
            y = self.layers(x)
            if self.step >= 8:
                y = y + self.late
            if self.step % 3 == 0:
                y = y + self.rare
            self.optimizer.zero_grad()
            (y - x[:, :2].sin()).square().mean().backward()
            self.optimizer.step()
            self.scheduler.step()
            self.step += 1
        return self

    def stop(self):
        return {
            "model": self.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scheduler": self.scheduler.state_dict(),
            "step": self.step,
            "rng": torch.get_rng_state(),
        }

    def resume(self, path):
        run = torch.load(path, weights_only=True)
        self.load_state_dict(run["model"])
        self.optimizer.load_state_dict(run["optimizer"])
        self.scheduler.load_state_dict(run["scheduler"])
        rates = [group["lr"] for group in run["optimizer"]["param_groups"]]
        assert run["scheduler"]["_last_lr"] == self.scheduler.get_last_lr() == rates
        self.step = run["step"]
        torch.set_rng_state(run["rng"])
        return self


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_a_run_passes_through_libtorch(program, tmp_path, name, options):
    unbroken = Training(name, options).run(3 * LEG)
    whole, cold = tmp_path / "whole.pt", tmp_path / "cold.pt"
    stopped = Training(name, options).run(LEG).stop()
    torch.save(stopped, whole)
    stopped["optimizer"]["state"] = {}
    torch.save(stopped, cold)

    program("tests/torch/test_torch", "resume", name, LEG, whole, whole, cold, cold)

    resumed = Training(name, options, seed=1).resume(whole).run(LEG)
    assert distance(resumed, unbroken) <= 1e-6
    assert distance(Training(name, options, seed=1).resume(cold).run(LEG), unbroken) > 1e-3
    ours, theirs = resumed.optimizer.state_dict(), unbroken.optimizer.state_dict()
    assert ours["param_groups"][0].pop("param_names") == ["late", "rare", "never"]
    del ours["param_groups"][1]["param_names"]
    assert ours["param_groups"] == theirs["param_groups"]
    torch.testing.assert_close(ours["state"], theirs["state"])


def test_python_resumes_the_libtorch_example(program, tmp_path):
    convnet = EXAMPLES / "convnet"
    program("examples/libtorch/libtorch_convnet", convnet / "data", tmp_path / "run.pt")
    run = torch.load(tmp_path / "run.pt", weights_only=True)
    net = runpy.run_path(str(convnet / "convnet.py"))["ConvNet"]()
    net.load_state_dict(run["model"])
    optimizer = optim.Adam(net.named_parameters())
    assert (
        optimizer.param_groups[0]["param_names"]
        == (run["optimizer"]["param_groups"][0]["param_names"])
    )
    optimizer.load_state_dict(run["optimizer"])
    net(torch.randn(4, 2, 9, 6)).sum().backward()
    optimizer.step()
    assert {state["step"].item() for state in optimizer.state.values()} == {run["step"] + 1}


def test_a_run_passes_through_the_hand_written_adam(program, tmp_path):
    program("examples/adam/adam", EXAMPLES / "adam" / "data", tmp_path / "run.pt")
    example = runpy.run_path(str(EXAMPLES / "adam" / "regression.py"))
    unbroken, resumed = example["Run"](), example["Run"]()
    unbroken.train(3 * example["STEPS"])
    run = torch.load(tmp_path / "run.pt", weights_only=True)
    resumed.model.load_state_dict(run["model"])
    resumed.optimizer.load_state_dict(run["optimizer"])
    resumed.train(example["STEPS"])
    assert distance(resumed.model, unbroken.model) <= 1e-6


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key, value in theirs.items():
            assert_same(ours[key], value)
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, torch.Tensor):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    else:
        assert ours == theirs


def trained(name):
    torch.manual_seed(0)
    table = nn.Embedding(4, 3, sparse=name == "SparseAdam")
    optimizer = getattr(optim, name)([table.weight, nn.Parameter(torch.ones(2, 2))])

    def closure():
        optimizer.zero_grad()
        loss = table(torch.tensor([0, 2])).pow(4).sum()
        loss.backward()
        return loss

    for _ in range(2):
        optimizer.step(closure)
    return optimizer, closure


EVERY_OPTIMIZER = sorted(
    name
    for name, kind in vars(optim).items()
    if isinstance(kind, type) and issubclass(kind, optim.Optimizer) and kind is not optim.Optimizer
)


@pytest.mark.parametrize("name", EVERY_OPTIMIZER)
def test_optimizer_state_keeps_every_optimizer_as_it_was(program, tmp_path, name):
    state = trained(name)[0].state_dict()
    torch.save({"optimizer": state}, tmp_path / "in.pt")
    program("tests/optimizer/optimizer_relay", tmp_path / "in.pt", tmp_path / "out.pt")
    assert_same(torch.load(tmp_path / "out.pt", weights_only=True), state)


@pytest.mark.parametrize("foreach", [False, True])
def test_python_counts_on_where_float32_stops(program, tmp_path, foreach):
    optimizer, closure = trained("Adam")
    optimizer.param_groups[0]["foreach"] = foreach
    path = tmp_path / "state.pt"
    torch.save(optimizer.state_dict(), path)
    program("tests/optimizer/optimizer_relay", path, path, 2**40 + 1)
    optimizer.load_state_dict(torch.load(path, weights_only=True))
    optimizer.step(closure)
    assert optimizer.state_dict()["state"][0]["step"].item() == 2**40 + 2
