"""A run's folder in one process: what it keeps, and what it restores."""

import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from package_checks import failure

import statedict as sd


class Tally:
    def __init__(self):
        self.seen = {}

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        if -1 in state["seen"]:
            raise ValueError("no")
        self.seen = state["seen"]


def new_run(seed, device="cpu"):
    torch.manual_seed(seed), random.seed(seed), np.random.seed(seed)
    with torch.device(device):
        model = torch.nn.Sequential(
            torch.nn.Linear(3, 4), torch.nn.Dropout(), torch.nn.Linear(4, 1)
        )
    adam = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(adam, [2, 4])
    objects = {"model": model, "optimizer": adam, "scheduler": scheduler, "tally": Tally()}
    return objects | {"rng": sd.RandomState(), "losses": [], "best": None}


def train(state, steps):
    for _ in range(steps):
        state["optimizer"].zero_grad()
        loss = state["model"](torch.randn(2, 3) * random.gauss() + np.random.randn()).square().sum()
        loss.backward()
        state["optimizer"].step()
        state["scheduler"].step()
        state["losses"].append(loss.item())
        state["best"] = min(state["losses"])
        state["tally"].seen[len(state["losses"])] = 1
    return state


def weights(value):
    return {"w": torch.full([3000], float(value))}


@pytest.fixture(params=["disk", "bucket"])
def place(request, tmp_path):
    if request.param == "disk":
        return tmp_path / "run"
    request.getfixturevalue("s3")
    return "s3://b/run"


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_restored_run_goes_on_as_an_unbroken_one(place, device):
    whole, folder = train(new_run(0), 6), sd.CheckpointFolder(place)
    first = new_run(0)
    assert folder.restore(first) is None
    folder.save_async(3, train(first, 3))
    train(first, 1)
    losses = (second := new_run(1, device))["losses"]
    assert sd.CheckpointFolder(place).restore(second) == 3
    assert train(second, 3)["losses"] == whole["losses"] == losses
    assert (second["best"], second["tally"].seen) == (whole["best"], whole["tally"].seen)


def test_it_keeps_the_last_the_round_the_best_and_the_finite(place):
    folder = sd.CheckpointFolder(place, keep=2, keep_every=4, keep_best=("loss", "min"))
    for step, loss in enumerate([5, 1, 4, 3, float("nan"), 2, 2], 1):
        folder.save_async(step, weights(step), metrics={"loss": torch.tensor(float(loss))})
    assert folder.steps() == [2, 4, 6, 7]
    for step in (9, 10, 11):
        with pytest.warns(sd.NoteWarning, match="step 7 stays"):
            folder.save(step, weights("nan"))
    assert folder.steps() == [2, 4, 7, 10, 11]
    assert folder.open(2)["w"][0] == 2
    failure("not_found", folder.open, 3)
    assert "loss" in str(failure("invalid_argument", folder.save, 12, weights(1), metrics={"l": 1}))


def test_restore_passes_over_damage_in_any_part(tmp_path):
    folder, state = sd.CheckpointFolder(tmp_path), new_run(0)
    for step in (1, 2):
        folder.save(step, train(state, 1))
    data = bytearray((path := tmp_path / "step-000000002.pt").read_bytes())
    moment = state["optimizer"].state_dict()["state"][0]["exp_avg"]
    data[data.index(moment.numpy().tobytes())] ^= 1
    path.write_bytes(data)
    with pytest.warns(sd.NoteWarning, match="step-000000002.pt is passed over"):
        assert folder.restore(fresh := new_run(1)) == 1
    assert fresh["losses"] == state["losses"][:1]


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_restore_is_all_or_nothing(tmp_path, device):
    folder, state = sd.CheckpointFolder(tmp_path), train(new_run(0), 3)
    state["tally"].seen[-1] = 1
    folder.save(1, state)
    fresh = new_run(1, device)
    fresh["tally"] = fresh.pop("tally")  # It fails last.
    others = {key: value for key, value in fresh.items() if key != "model" or device == "cpu"}
    before = sd.to_bytes(others)
    with pytest.raises(ValueError, match="no"):
        folder.restore(fresh)
    assert sd.to_bytes(others) == before
    assert fresh["model"][0].weight.device.type == device


def test_an_optimizer_must_fit():
    data = sd.to_bytes(train(new_run(0), 1)["optimizer"])
    wider = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Linear(5, 1))
    assert "exp_avg" in str(
        failure("mismatch", sd.load_into, torch.optim.AdamW(wider.parameters()), data)
    )
    sgd = torch.optim.SGD(new_run(0)["model"].parameters())
    assert "another optimizer" in str(failure("mismatch", sd.load_into, sgd, data))


def test_master_weights_are_not_rounded():
    class Mixed(torch.optim.Optimizer):
        pass

    old, new = (Mixed([torch.ones(2, dtype=torch.bfloat16)], {}) for _ in range(2))
    old.state[old.param_groups[0]["params"][0]]["master"] = master = torch.tensor([1.0001, 2])
    sd.load_into(new, sd.to_bytes(old))
    assert new.state_dict()["state"][0]["master"].equal(master)


def test_a_meta_module_keeps_its_ties_and_names_what_no_file_has():
    def make():
        net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
        net[1].weight = net[0].weight
        return net

    data = sd.to_bytes(real := make())
    with torch.device("meta"):
        net = make()
    net.register_buffer("table", torch.ones(2, device="meta"), persistent=False)
    assert "table" in str(failure("unsupported", sd.load_into, net, data))
    net.table = torch.ones(2)
    sd.load_into(net, data)
    assert net[0].weight is net[1].weight and net[0].weight.requires_grad
    assert sd.compare(net, real, rtol=0, atol=0)


def test_the_next_save_raises_what_nobody_asked_for(tmp_path):
    (tmp_path / "file").touch()
    folder = sd.CheckpointFolder(tmp_path / "file/run")
    folder.save_async(1, weights(1))
    failure("io", folder.save_async, 2, weights(1))


def test_a_bucket_needs_no_room_on_disk(s3, build):
    code = """import resource, signal, torch, statedict as sd
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
folder, state = sd.CheckpointFolder("s3://b/run"), {"w": torch.arange(12e6)}
folder.save(1, state)
assert folder.restore(fresh := {"w": torch.zeros(12_000_000)}) == 1 and fresh["w"].equal(state["w"])
assert sd.load("s3://b/run/step-000000001.pt")["w"].equal(state["w"])"""
    environment = os.environ | {"PYTHONPATH": str(build / "python")}
    subprocess.run([sys.executable, "-B", "-c", code], env=environment, check=True)
