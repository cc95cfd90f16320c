"""What we save resumes as what torch.save wrote: same types, strides and keys."""

import collections
import math
import random
import shutil
import warnings
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch import nn, optim

import statedict as sd

STORED = Path(__file__).parents[1] / "stored" / "v2"
DTYPES = [torch.float32, torch.bfloat16, torch.int64, torch.bool, torch.complex64]
CONSTANTS = [torch.float16, torch.qint8, torch.uint4, torch.per_channel_affine, torch.FloatTensor]


def described(value):
    """All that a program could tell two values apart by, but for what they share."""
    if isinstance(value, torch.Tensor):
        grad = type(value), value.requires_grad
        return grad, value.dtype, value.shape, value.stride(), value.tolist()
    if isinstance(value, dict):
        return type(value), [(described(k), described(v)) for k, v in value.items()]
    if isinstance(value, set):
        return set, sorted(repr(described(item)) for item in value)
    if isinstance(value, list | tuple):
        return type(value), [described(item) for item in value]
    return type(value), repr(value)


def random_tensor(rng):
    shape = [rng.choice([0, 1, 1, 2, 3, 3, 4]) for _ in range(rng.randrange(5))]
    tensor = torch.arange(math.prod(shape)).reshape(shape).to(rng.choice(DTYPES))
    tensor = tensor.permute(rng.sample(range(len(shape)), len(shape))) if shape else tensor
    if tensor.is_floating_point() and rng.random() < 0.3:
        return rng.choice([nn.Parameter, torch.Tensor.requires_grad_])(tensor, rng.random() < 0.7)
    return tensor


def random_key(rng, depth=0):
    makers = [
        lambda: rng.choice(["a", "b", "é", "", "weight", "\0"]) + str(rng.randrange(1000)),
        lambda: rng.choice([rng.randrange(-9, 9), 2**70, -(2**63), True, None]),
        lambda: rng.choice([0.5, -0.0, math.inf, 1e-300, 1 + 2j, -1j]),
        lambda: rng.randbytes(rng.choice([1, 3, 300])),
        lambda: torch.Size(rng.choices(range(5), k=rng.randrange(3))),
        lambda: torch.device(rng.choice(["cpu", "cuda:1", "meta"])),
        lambda: rng.choice(CONSTANTS),
        lambda: tuple(random_key(rng, depth + 1) for _ in range(rng.randrange(3))),
    ]
    return rng.choice(makers[: -1 if depth > 1 else None])()


def random_tree(rng, depth=0):
    def children():
        return [random_tree(rng, depth + 1) for _ in range(rng.randrange(5))]

    def mapping(kind):
        # A tensor's name must be text that safetensors can spell, and no other tensor's.
        keys = rng.choice([range(0, 99, 7), [f"k{i}" for i in range(9)]])
        return kind(dict(zip(keys, children(), strict=False)))

    makers = [
        lambda: random_tensor(rng),
        lambda: random_tensor(rng),
        lambda: random_key(rng),
        lambda: rng.choice(["caf\udce9", "\ud800" * 200, math.nan, torch.sparse_coo]),
        lambda: bytearray(rng.randbytes(rng.choice([0, 2, 300]))),
        lambda: {random_key(rng) for _ in range(rng.randrange(4))},
        lambda: {random_key(rng): random_key(rng) for _ in range(rng.randrange(4))},
        lambda: collections.Counter(rng.choices([3, 6, 9, "x"], k=rng.randrange(5))),
        lambda: mapping(rng.choice([dict, collections.OrderedDict, collections.Counter])),
        lambda: rng.choice([list, tuple])(children()),
    ]
    return rng.choice(makers[-2:] if depth == 0 else makers[: -2 if depth > 3 else None])()


@pytest.mark.parametrize("seed", range(4))
def test_random_trees_come_out_as_from_pytorch(statedict, tmp_path, seed):
    rng = random.Random(seed)
    tree = [random_tree(rng) for _ in range(100)]
    torch.save(tree, tmp_path / "theirs.pt")
    expected = torch.load(tmp_path / "theirs.pt")
    sd.save(tree, tmp_path / "saved.pt")
    sd.save(tree, tmp_path / "saved.safetensors")
    for source in ("theirs.pt", "saved.pt", "saved.safetensors"):
        statedict("convert", tmp_path / source, tmp_path / "out.pt", "--force")
        for found, wanted in zip(torch.load(tmp_path / "out.pt"), expected, strict=True):
            assert described(found) == described(wanted), source
        for found, wanted in zip(sd.load(tmp_path / source), expected, strict=True):
            assert described(found) == described(wanted), source
    assert described(torch.load(tmp_path / "saved.pt")) == described(expected)


def train(model, optimizer, scheduler, steps):
    for step in steps:
        optimizer.zero_grad()
        x = torch.randn(4, 3, 8, 8, generator=torch.Generator().manual_seed(step))
        (model(x) - 1).square().mean().backward()
        optimizer.step()
        scheduler.step()


def new_run():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 2, 1))
    model = model.to(memory_format=torch.channels_last)
    optimizer = optim.AdamW(model.parameters(), 1e-2, fused=True)
    return model, optimizer, optim.lr_scheduler.MultiStepLR(optimizer, [3, 7])


@pytest.mark.parametrize("way", ["a.pt", "a.safetensors", "shards", "channel"])
def test_a_channels_last_run_resumes_exactly(tmp_path, way):
    run, resumed = new_run(), new_run()
    train(*run, range(5))
    if way == "channel":
        (channel := sd.Channel()).publish(run, 1)
        states = channel.subscribe().update()[1]
    else:
        sd.save(run, tmp_path / way, max_shard_size=500 if way == "shards" else 0)
        states = sd.load(tmp_path / way)
    for part, state in zip(resumed, states, strict=True):
        part.load_state_dict(state)
    train(*run, range(5, 10))
    train(*resumed, range(5, 10))
    assert resumed[2].get_last_lr() == run[2].get_last_lr() == [pytest.approx(1e-4)]
    assert described(resumed[0].state_dict()) == described(run[0].state_dict())
    assert described(resumed[1].state_dict()) == described(run[1].state_dict())


def test_strides_survive_rounding_and_stay_hidden_from_other_tools(statedict, saved, tmp_path):
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    columns = {"short": torch.ones(4, 1), "cut": torch.ones(4, 6)[:1, :3], "x": x}
    path = saved(columns)
    assert described(sd.load(path)) == described(columns)
    statedict("convert", path, tmp_path / "a.safetensors", "--dtype", "float16")
    assert safetensors.torch.load_file(tmp_path / "a.safetensors")["x"].equal(x.half())
    assert sd.open(tmp_path / "a.safetensors").metadata == {"format": "pt"}
    assert described(sd.load(tmp_path / "a.safetensors")["x"]) == described(x.half())
    # Another tool may change a tensor and copy the metadata.
    stale = {"statedict.strides": '{"x":[60,1,15,3],"y":[1,7],"z":[1]}'}
    others = {"x": torch.ones(2, 2), "y": torch.ones(2, 2)}
    safetensors.torch.save_file(others, tmp_path / "b.safetensors", stale)
    assert described(sd.load(tmp_path / "b.safetensors")) == described(others)


ONE = torch.ones(1)
STATE = {"state": {2: {"m": ONE}, 5: {"m": ONE}}, "param_groups": [{"params": [2, 5]}]}


@pytest.mark.parametrize(
    ("tree", "options", "expected"),
    [
        (
            {"net": {"0.w": ONE, "2.w": ONE}, "opt": STATE, "at": {30: 1}},
            {"compact_indices": True},
            {"net": {"0.w": ONE, "1.w": ONE}, "opt": STATE, "at": {30: 1}},
        ),
        ({"opt": STATE}, {"remap": {"^opt": "adam"}, "compact_indices": True}, {"adam": STATE}),
        ({"opt": STATE}, {"remap": {r"^opt\.": ""}}, STATE),
        ({"s": {2: {"m": ONE}}}, {"remap": {"2": "-7"}}, {"s": {-7: {"m": ONE}}}),
        ({"s": {2: {"m": ONE}}}, {"remap": {"s.2.m": "t.3.v"}}, {"t": {3: {"v": ONE}}}),
        ({"s": {2: {"m": ONE}}}, {"remap": {"s.2.m": "a.b.2.v"}}, {"a.b": {2: {"v": ONE}}}),
        ({"at": {30: 1}}, {"remap": {"30": "40"}}, {"at": {40: 1}}),
        ({"at": {30: 1}}, {"remap": {"30": "late"}}, {"at": {"late": 1}}),
        # Two dicts that get one key become one, and a dict gives way to a value.
        ({"a": {"x": ONE}, "b": {"y": ONE}}, {"remap": {"^a": "b"}}, {"b": {"x": ONE, "y": ONE}}),
        ({"a": ONE, "b": {"y": ONE}}, {"remap": {"^a": "b"}}, {"b": ONE, "b.y": ONE}),
    ],
)
def test_renaming_keeps_integer_keys_and_every_value(saved, tmp_path, tree, options, expected):
    assert described(sd.load(saved(tree), **options)) == described(expected)
    sd.save(tree, tmp_path / "out.pt", **options)
    assert described(torch.load(tmp_path / "out.pt")) == described(expected)


def test_an_exact_key_wins_over_a_prefix(saved):
    file = sd.open(saved({"policy": {"w": ONE}, "policy.optimizer": {"m": ONE}, "a.b": ONE}))
    assert file["policy"].keys() == ["w"]
    assert file["policy.optimizer"].keys() == ["m"]
    assert file["a"].keys() == ["b"]


def test_milestones_come_back_from_a_distributed_checkpoint(tmp_path):
    run, resumed = new_run(), new_run()
    train(*run, range(2))
    with warnings.catch_warnings(action="ignore"):
        dcp.save({"scheduler": run[2].state_dict()}, checkpoint_id=tmp_path)
    resumed[2].load_state_dict(sd.load(tmp_path)["scheduler"])
    assert described(resumed[2].milestones) == described(run[2].milestones)
    train(*resumed, range(2, 4))
    assert resumed[2].get_last_lr() == [pytest.approx(1e-3)]


def test_underflow_is_reported(statedict, saved, tmp_path):
    path = saved({"small": torch.tensor([1e-10, 0, -1e-9, 1]), "fine": torch.zeros(2)})
    said = statedict.run("convert", path, tmp_path / "a.pt", "--dtype", "float16").stderr
    assert "warning: 2 values of small underflow float16" in said
    assert "fine" not in said
    with pytest.warns(UserWarning, match="underflow to zero as float16 in small$"):
        sd.load(path, precision="float16")
    with pytest.warns(UserWarning, match="underflow"):
        sd.save(sd.open(path), tmp_path / "b.pt", precision="float16")


def stored_types():
    return {
        "moment": torch.arange(24.0).reshape(1, 2, 3, 4).to(memory_format=torch.channels_last),
        "milestones": collections.Counter([3, 6]),
        "others": [torch.Size([2, 3]), torch.device("cuda:1"), torch.strided, torch.qint8],
        "more": [1 + 2j, bytearray(b"\xff"), "caf\udce9"],
    }


@pytest.mark.parametrize("name", ["types.pt", "types.safetensors"])
def test_stored_types_and_strides_still_open(statedict, tmp_path, name):
    statedict("convert", shutil.copy(STORED / name, tmp_path), tmp_path / "out.pt")
    assert described(torch.load(tmp_path / "out.pt")) == described(stored_types())
