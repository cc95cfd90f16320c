"""What Python saved comes back with its type, and an opened value acts as that value."""

import collections
import enum
import shutil
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn

import statedict as sd

STORED = Path(__file__).parents[1] / "stored" / "v3"


def typed_values():
    scalars = [np.bool_(True), np.int8(1), np.uint64(2**63), np.float16(0.1), np.float64(2)]
    return {
        "plain": [True, 1, torch.ones(2)],
        "scalars": [*scalars, np.complex64(1j)],
        "arrays": [np.arange(6, dtype="u8").reshape(2, 3).T, np.array(2.5), np.zeros((0, 2))],
        "grads": [nn.Parameter(torch.ones(1)), nn.Parameter(torch.ones(1), False)],
        "log_alpha": torch.zeros(1, requires_grad=True),
        "window": collections.deque([1.5, 2.5], maxlen=2),
        "replay": collections.deque([(torch.ones(1), np.float32(3))], maxlen=10**6),
        "queue": collections.deque(),
        "counts": collections.defaultdict(int, {np.int64(3): 1}),
        "history": collections.defaultdict(list, loss=[0.5]),
        "frozen": frozenset(["head"]),
    }


@pytest.mark.parametrize("way", ["a.pt", "a.safetensors", "shards", "shards.pt", "async.pt"])
def test_types_come_back(tmp_path, way):
    values = typed_values() | {"out": Path("runs/a"), "half": np.ones(2, ml_dtypes.bfloat16)}
    if way == "async.pt":
        sd.save_async(values, tmp_path / way).result()
    else:
        sd.save(values, tmp_path / way, max_shard_size=40 if "shards" in way else 0)
    assert repr(sd.load(tmp_path / way)) == repr(values)


def test_types_come_back_from_torch_save_and_survive_a_conversion(statedict, saved, tmp_path):
    path = saved(typed_values())
    assert repr(sd.load(path)) == repr(typed_values())
    statedict("convert", path, tmp_path / "out.pt")
    assert repr(sd.load(tmp_path / "out.pt")) == repr(typed_values())
    theirs = torch.load(tmp_path / "out.pt")
    assert (theirs["window"], theirs["arrays"][0].tolist()) == (
        [1.5, 2.5],
        [[0, 3], [1, 4], [2, 5]],
    )


def test_types_come_back_from_a_shared_channel(tmp_path):
    values = {"window": collections.deque([1], 5), "state": np.arange(2)}
    try:
        (channel := sd.Channel.shared(name := f"types-{id(values)}")).publish(values, 1)
        assert repr(channel.subscribe().update()[1]) == repr(values)
    finally:
        sd.Channel.remove(name)


@pytest.mark.parametrize("name", ["python_types.pt", "python_types.safetensors"])
def test_stored_types_still_open(name):
    assert repr(sd.load(STORED / name)) == repr(typed_values())


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
def test_random_generators_and_a_learned_scalar_resume(tmp_path, name):
    new, old = np.random.Generator(np.random.Philox(0)), np.random.RandomState(0)
    alpha = torch.zeros(1, requires_grad=True)
    sd.save([new.bit_generator.state, old.get_state(), {"alpha": alpha}], tmp_path / name)
    following = new.random(), old.random()
    new.bit_generator.state, state, learned = sd.load(tmp_path / name)
    old.set_state(state)
    assert (new.random(), old.random()) == following
    learned["alpha"].sum().backward()
    torch.optim.SGD(learned.values(), lr=1).step()
    assert learned["alpha"].item() == -1


def test_a_type_that_cannot_come_back_is_warned_of(tmp_path):
    best = collections.namedtuple("Best", "step")(1)
    mode = enum.IntEnum("Mode", "train").train
    for value, plain in ((best, (1,)), (mode, 1), (collections.defaultdict(lambda: 1), {})):
        with pytest.warns(sd.NoteWarning, match=type(value).__name__):
            sd.save([value], tmp_path / "a.pt")
        assert repr(sd.load(tmp_path / "a.pt")) == repr([plain])


def test_a_record_of_wrong_types_changes_nothing(saved, tmp_path):
    ring = [300, "x", torch.ones(1, dtype=torch.int8)]
    ring.append(ring)
    path = shutil.copy(saved(ring), tmp_path / "a.pt")
    with zipfile.ZipFile(path, "a") as archive:
        lines = "0 Counter\n1 deque:2\n2 ndarray\n3 requires_grad\n9999999999 Path\n"
        archive.writestr("torch/statedict.types", lines)
    assert repr(sd.load(path)) == repr(ring)


def test_an_opened_value_acts_as_that_value():
    values = {"done": False, "epoch": 3, "best": None, "name": "run", "milestones": [5, 9], "e": {}}
    file = sd.open(sd.to_bytes(values | {"step": torch.tensor(0), "model": {"w": torch.ones(1)}}))
    for key, value in values.items():
        assert file[key] == value and file[key] == file[key] and file[key] != "other"
        assert (bool(file[key]), f"{file[key]}") == (bool(value), str(value))
    assert file["epoch"] in {3} and 5 in file["milestones"] and 0 not in file["milestones"]
    assert list(file["milestones"]) == [5, 9]
    assert file and file["model"]
    for test in (bool, lambda step: step == 0):
        with pytest.raises(TypeError, match="not read yet"):
            test(file["step"])
