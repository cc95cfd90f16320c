"""What we write, as PyTorch, safetensors, NumPy and transformers read it."""

import argparse
import collections
import json
import os
import pickletools
import pty
import resource
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

STORED = Path(__file__).parents[1] / "stored" / "v1"
NUMPY_DTYPES = [
    "bool",
    "uint8",
    "int8",
    "uint16",
    "int16",
    "uint32",
    "int32",
    "uint64",
    "int64",
    "float16",
    "float32",
    "float64",
    "complex64",
]
SAFETENSORS_DTYPES = [
    *NUMPY_DTYPES,
    *[
        "bfloat16",
        "float8_e4m3fn",
        "float8_e5m2",
        "float8_e4m3fnuz",
        "float8_e5m2fnuz",
        "float4_e2m1fn_x2",
    ],
]
TORCH_DTYPES = [*SAFETENSORS_DTYPES, "complex32", "complex128", "float8_e8m0fnu", "bits16"]


@pytest.fixture
def convert(statedict, tmp_path):
    """Saves `value` with PyTorch, converts it, and returns the new path."""

    def run(value, name, *options):
        torch.save(value, tmp_path / "in.pt")
        result = statedict.run("convert", tmp_path / "in.pt", tmp_path / name, *options)
        assert result.returncode == 0, result.stderr
        run.said = result.stderr
        return tmp_path / name

    return run


def random_tensors(dtypes):
    generator = torch.Generator().manual_seed(0)
    tensors = {}
    for name in dtypes:
        dtype = getattr(torch, name)
        top = 2 if name == "bool" else 256
        raw = torch.randint(top, (3, 5 * dtype.itemsize), generator=generator, dtype=torch.uint8)
        tensors[name] = raw.view(dtype)
    base = torch.randn(4, 6, generator=generator)
    views = {
        "base": base,
        "tied": base,
        "T": base.T,
        "strided": base[1:, ::2],
        "scalar": base[1, 1],
    }
    return tensors | views | {"empty": torch.zeros(0, 3), "expanded": base[0].expand(2, 6)}


def raw(tensor):
    plain = tensor if tensor.is_contiguous() else tensor.contiguous()
    return tensor.dtype, tensor.shape, plain.reshape(-1).view(torch.uint8).tolist()


def assert_same(found, expected):
    assert {k: raw(v) for k, v in found.items()} == {k: raw(v) for k, v in expected.items()}


def metadata_of(path):
    with safe_open(path, "pt") as file:
        return file.metadata()


@pytest.mark.parametrize("mmap", [False, True])
def test_torch_loads_every_dtype_and_keeps_ties(convert, mmap):
    tensors = random_tensors(TORCH_DTYPES)
    path = convert(tensors, "out.pt")
    with torch.utils.serialization.config.patch({"load.calculate_storage_offsets": True}):
        loaded = torch.load(path, mmap=mmap)
    assert list(loaded) == list(tensors)
    assert_same(loaded, tensors)
    assert loaded["base"].data_ptr() == loaded["tied"].data_ptr() == loaded["T"].data_ptr()
    assert loaded["strided"].untyped_storage().nbytes() == 9 * 4
    assert zipfile.ZipFile(path).testzip() is None


def test_a_bare_tensor(convert):
    assert torch.load(convert(torch.eye(2), "out.pt")).tolist() == [[1, 0], [0, 1]]
    assert np.load(convert(torch.arange(6).reshape(2, 3).T, "out.npy")).tolist() == [
        [0, 3],
        [1, 4],
        [2, 5],
    ]


def test_safetensors_are_aligned_and_carry_metadata(convert):
    tensors = random_tensors(SAFETENSORS_DTYPES)
    path = convert(tensors, "out.safetensors", "--metadata", "note=a=ü")
    assert_same(load_file(path), tensors)
    assert metadata_of(path).items() >= {"note": "a=ü", "format": "pt"}.items()

    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    own, version, crcs = header.pop("__metadata__")["statedict.crc32"].split(":")
    # The scheme, as docs/stored-formats.md gives it.
    assert (own, version) == (f"{zlib.crc32(data[:52] + data[60:start]):08x}", "1")
    for i, (name, tensor) in enumerate(header.items()):
        begin, end = (start + offset for offset in tensor["data_offsets"])
        assert begin % tensors[name].element_size() == 0
        assert crcs[8 * i : 8 * i + 8] == f"{zlib.crc32(data[begin:end]):08x}"


def test_numpy_reads_npz(convert):
    tensors = random_tensors([*NUMPY_DTYPES, "complex128"])
    with np.load(convert({"größe": tensors}, "out.npz")) as arrays:
        found = {name.removeprefix("größe."): torch.from_numpy(a) for name, a in arrays.items()}
    assert_same(found, tensors)


def training_run():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(5, 3)).square().sum().backward()
    optimizer.step()
    return model, optimizer


@pytest.mark.parametrize("through", ["mid.pt", "mid.safetensors", "mid"])
def test_a_run_and_its_plain_values_survive(convert, statedict, tmp_path, through):
    model, optimizer = training_run()
    plain = {
        "numbers": [0, -1, 255, 2**31, -(2**63), 2**64, -(2**200), 1.0, 1e-8, float("-inf"), True],
        "text": ["", "é\n\0", "x" * 300, b"", b"\0\xff", None],
        "keys": {1: 1, "1": 2, 1.5: 3, (1, "a"): 4, None: 5},
        "empty": [{}, [], (), {1, 2}],
        "dtype": torch.bfloat16,
    }
    run = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "plain": plain}
    middle = convert(run, through, *(["--max-shard-size", "64"] if through == "mid" else []))
    assert not convert.said
    statedict("convert", middle, tmp_path / "out.pt")

    loaded = torch.load(tmp_path / "out.pt")
    assert repr(loaded["plain"]) == repr(plain)
    other, resumed = training_run()
    other.load_state_dict(loaded["model"])
    resumed.state.clear()
    resumed.load_state_dict(loaded["optimizer"])
    torch.testing.assert_close(
        resumed.state_dict()["state"], run["optimizer"]["state"], rtol=0, atol=0
    )
    assert loaded["optimizer"]["param_groups"] == run["optimizer"]["param_groups"]
    if through == "mid.pt":
        assert loaded["model"]._metadata == run["model"]._metadata


Point = collections.namedtuple("Point", "x y")


def test_objects_are_lowered_and_no_foreign_callable_is_written(convert):
    args = argparse.Namespace(lr=0.1, weight=torch.ones(1))
    args.myself = args
    value = {
        "args": args,
        "hook": os.system,
        "point": Point(1, torch.ones(1)),
        Path("a"): {Path("b")},
    }
    path = convert(value, "out.pt")
    assert "argparse.Namespace" in convert.said
    assert "posix.system" in convert.said
    loaded = torch.load(path)
    assert loaded["args"] == {"lr": 0.1, "weight": torch.ones(1)}
    assert loaded["hook"] == "posix.system"
    assert loaded["point"] == (1, torch.ones(1))
    pickle = zipfile.ZipFile(path).read("archive/data.pkl")
    names = {arg.split()[0] for op, arg, _ in pickletools.genops(pickle) if op.name == "GLOBAL"}
    assert names == {"torch._utils", "torch", "collections"}


@pytest.mark.parametrize("metadata", ["itself", torch.ones(2), os.getcwd, {"": {"version": 1}}])
def test_the_metadata_of_an_empty_dict_is_kept_only_if_it_is_plain(convert, metadata):
    empty = collections.OrderedDict()
    empty._metadata = empty if isinstance(metadata, str) else metadata
    result = torch.load(convert({"empty": empty, "w": torch.arange(3)}, "out.pt"))
    assert result["w"].tolist() == [0, 1, 2]
    assert result["empty"] == {}
    kept = metadata if isinstance(metadata, dict) else None
    assert getattr(result["empty"], "_metadata", None) == kept


def test_dtype_touches_only_floats_and_refuses_overflow(convert, statedict, saved, tmp_path):
    tensors = {
        "weight": torch.tensor([1.0001, 6e4]),
        "state.0.step": torch.tensor(70000.0),
        "running_var": torch.tensor([1e-9]),
        "count": torch.tensor([70001]),
    }
    path = convert(tensors, "out.safetensors", "--dtype", "float16", "--keep-dtype", "_var$")
    assert_same(load_file(path), tensors | {"weight": tensors["weight"].half()})
    big = saved({"weight": torch.tensor([1e6])})
    assert "would overflow" in statedict.error(
        "convert", big, tmp_path / "big.pt", "--dtype", "float16"
    )


def test_a_file_that_another_tool_rewrote_still_loads(convert, statedict, tmp_path):
    ours = convert({"model": {"w": torch.ones(2)}, "epoch": 4}, "ours.safetensors")
    theirs = tmp_path / "theirs.safetensors"
    save_file({"model.w": torch.zeros(2)}, theirs, metadata_of(ours))
    assert "no checksums" in statedict("verify", theirs)
    assert statedict("show", theirs, "epoch").strip() == "4"
    save_file({"renamed": torch.zeros(2)}, theirs, metadata_of(ours))
    # Its header still has the epoch, which no longer has a place.
    assert "it is the source" in statedict.error("convert", theirs, theirs, "--force")
    statedict("convert", theirs, ours, "--force")
    assert "all checksums match" in statedict("verify", ours)
    assert list(load_file(ours)) == ["renamed"]


@pytest.mark.parametrize("shards", [[], ["--max-shard-size", "4KB"]])
def test_transformers_opens_it(convert, tmp_path, shards):
    import transformers

    config = transformers.GPT2Config(vocab_size=20, n_positions=8, n_embd=8, n_layer=2, n_head=2)
    model = transformers.GPT2LMHeadModel(config)
    config.save_pretrained(tmp_path / "hub")
    convert(model.state_dict(), "hub/model.safetensors", *shards)
    assert (tmp_path / "hub/model.safetensors.index.json").exists() == bool(shards)
    loaded = transformers.GPT2LMHeadModel.from_pretrained(tmp_path / "hub")
    assert_same(loaded.state_dict(), model.state_dict())


def test_shards_respect_their_size(convert, tmp_path):
    tensors = {f"t{i}": torch.randn(size) for i, size in enumerate([100, 150, 600, 1, 200])}
    convert(tensors, "out/pytorch_model.bin", "--max-shard-size", "1KB")
    index = json.loads((tmp_path / "out/pytorch_model.bin.index.json").read_text())
    assert index["metadata"]["total_size"] == 4 * 1051
    assert list(index["weight_map"].values()) == [
        f"pytorch_model-0000{i}-of-00003.bin" for i in (1, 1, 2, 3, 3)
    ]
    found = {k: torch.load(tmp_path / "out" / file)[k] for k, file in index["weight_map"].items()}
    assert_same(found, tensors)


def test_what_a_cpp_model_saved():
    layers = nn.ModuleList([nn.Linear(2, 3), nn.Linear(3, 3, bias=False)])
    model = nn.ModuleDict({"layers": layers, "norm": nn.BatchNorm1d(3), "head": layers[1]})
    run = torch.load(STORED / "run.pt")
    model.load_state_dict(run["model"])
    assert layers[0].weight.tolist() == [[0, 3], [1, 4], [2, 5]]
    assert model["norm"].num_batches_tracked == 7
    assert (run["epoch"], run["groups"]) == (4, [{"betas": (0.9, 0.999), "fused": None}])
    flat = {f"model.{k}": v for k, v in run["model"].items()} | {
        "state.0.step": run["state"][0]["step"]
    }
    assert_same(load_file(STORED / "run.safetensors"), flat)
    for version in ("v1", "v2"):
        shards = sorted((STORED.parent / version / "sharded_pt").glob("*.bin"))
        parts = [torch.load(shard, mmap=True) for shard in shards]
        assert_same({k: v for part in parts for k, v in part.items()}, dict(run["model"]))


def test_a_file_is_replaced_only_with_force_and_never_lost(convert, statedict, tmp_path):
    path = convert({"w": torch.ones(100_000)}, "out.pt")
    before = path.read_bytes()
    assert "--force" in statedict.error("convert", path, path)

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    assert "no room" in statedict.error("convert", path, path, "--force", preexec_fn=little_room)
    assert "w is bfloat16" in statedict.error(
        "convert", path, path, "--force", "--format", "npz", "--dtype", "bfloat16"
    )
    assert path.read_bytes() == before
    statedict("convert", path, path, "--force", "--dtype", "half")
    assert torch.load(path)["w"].dtype == torch.float16
    assert sorted(os.listdir(tmp_path)) == ["in.pt", "out.pt"]


def test_more_than_65535_tensors(convert):
    values = torch.arange(66_000)
    loaded = torch.load(convert(list(values), "out.pt", "--no-sync"), mmap=True)
    assert torch.equal(torch.stack(loaded), values)


def test_past_4_gib_in_bounded_memory_with_a_progress_bar(statedict, tmp_path):
    row = torch.arange(2**18 + 1, dtype=torch.int32)
    torch.save({"large": row.expand(4096, -1), "after": torch.arange(3)}, tmp_path / "in.pt")
    source, first, second = (tmp_path / name for name in ("in.pt", "a.pt", "b.safetensors"))
    reader, terminal = pty.openpty()
    try:
        for pair in ((source, first), (first, second)):
            options = ("--no-sync", "--limit", f"expanded_bytes={2**33}")
            assert statedict.peak("convert", *pair, *options, stderr=terminal) < 64 * 2**20
        os.write(terminal, b".")
        assert b"converting" in os.read(reader, 4096)
        with safe_open(second, "pt") as file:
            assert torch.equal(file.get_slice("large")[-1], row)
        loaded = torch.load(first, mmap=True)
        assert torch.equal(loaded["large"][-1], row)
        assert loaded["after"].tolist() == [0, 1, 2]
        assert zipfile.ZipFile(first).read("archive/data/1") == loaded["after"].numpy().tobytes()
    finally:
        for descriptor in (reader, terminal):
            os.close(descriptor)
        for path in (first, second):
            path.unlink(missing_ok=True)
