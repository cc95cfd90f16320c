"""`statedict.load` and `open` against `torch.load`."""

import collections
import gc
import os
import pickle
import random
import sys
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
from package_checks import assert_same, failure

import statedict as sd


@pytest.mark.filterwarnings("ignore")
def test_the_fixtures_load_as_in_pytorch(good, monkeypatch):
    tagged = type("Tagged", (torch.Tensor,), {})
    monkeypatch.setattr(sys.modules["__main__"], "Tagged", tagged, raising=False)
    # PyTorch cannot read these back, or needs another device for them.
    beyond = ("protocol0", "device", "old", "dtypes_legacy", "views_legacy")
    paths = [path for path in sorted(good.glob("*.pt")) if not path.name.startswith(beyond)]
    assert len(paths) > 25
    for path in paths:
        assert_same(sd.load(path), torch.load(path, weights_only=False), path.name)
    ours = sd.load(good / "dtypes.safetensors")
    theirs = safetensors.torch.load_file(good / "dtypes.safetensors")
    assert_same(dict(sorted(ours.items())), dict(sorted(theirs.items())))
    assert len(sd.load(good / "sharded_pytorch")) == 5


def test_plain_values_keep_their_types(saved, tmp_path):
    values = {
        "numbers": [True, -1, 2**63, -(2**63) - 1, -(2**71), 0.1, float("inf")],
        "text": ("", "é", b"\xff\x00", None, (), [], {}),
        3: {(1, "a"): {1, 2}, 2.5: collections.OrderedDict(b=1, a=2), None: torch.int8},
    }
    assert_same(sd.load(saved(values)), values)
    sd.save(values, tmp_path / "ours.pt")
    assert_same(torch.load(tmp_path / "ours.pt"), values)
    more = {"z": 1 + 2j, frozenset([1]): "\ud800"}
    assert_same(sd.load(saved(more)), more)


def test_shared_references_and_cycles_stay(saved):
    inner = []
    ring = (inner, torch.ones(2))
    inner.append(ring)
    tree = {"a": ring, "b": ring, "t": ring[1]}
    tree["self"] = tree
    loaded = sd.load(saved(tree))
    assert loaded["self"] is loaded
    assert loaded["a"] is loaded["b"] is loaded["a"][0][0]
    assert loaded["t"] is loaded["a"][1]


def test_work_follows_the_file_and_not_its_expansion(saved):
    doubled = [torch.ones(1)]
    for _ in range(16):
        doubled = [doubled, doubled]
    loaded = sd.load(saved(doubled))
    assert loaded[0] is loaded[1]
    assert sd.load(saved(torch.ones(1).expand(2**25, 2**25))).stride() == (0, 0)


def test_pickles_that_python_could_not_build_are_refused(saved):
    def load(program, **limits):
        path = saved({})
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("a/data.pkl", b"\x80\x02" + program + b".")
            archive.writestr("a/version", "3\n")
        return sd.load(sd.open(path, limits=limits))

    failure("corrupt", load, b"}]Ns")  # A list as a key.
    failure("unsupported", load, b"}N" + b"2\x86" * 60 + b"Ns")  # A key of 2**60 parts.
    failure("limit", load, b"N" + b"\x85" * 100_000, depth=10**6)
    failure("limit", load, b"N" + b"\x85" * 20, depth=10)


@pytest.mark.parametrize("precision", [None, torch.float64])
def test_random_views_overlap_as_in_pytorch(saved, precision):
    rng = random.Random(1)
    for _ in range(100):
        base = torch.arange(120.0)
        views = []
        for _ in range(rng.randint(1, 4)):
            shape = [rng.randint(0, 4) for _ in range(rng.randint(0, 3))]
            strides = [rng.randint(0, 6) for _ in shape]
            views.append(base.as_strided(shape, strides, rng.randint(0, 60)))
        loaded = sd.load(saved(views), precision=precision)
        assert_same(loaded, [view.to(precision) for view in views])
        arrays = sd.load(saved(views), "numpy")
        assert [a.tolist() for a in arrays] == [view.tolist() for view in views]
        if loaded[0].numel() > 0 and len(views) > 1:
            first = (0,) * views[0].dim()
            loaded[0][first] = views[0][first] = -1
            assert [v.tolist() for v in loaded[1:]] == [v.tolist() for v in views[1:]]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_thousand_random_tensors_load_as_in_pytorch(tmp_path, protocol):
    """Past a pickle's first few tensors, the usual ones are read by a shortcut."""
    choose = random.Random(protocol).choice
    dtypes = [torch.float32, torch.bfloat16, torch.int64, torch.uint16, torch.complex64]
    state, shared = {}, torch.arange(70_000.0)
    for i in range(1000):
        shape = [choose([0, 1, 2, 3, 3]) for _ in range(choose(range(7)))]
        fresh = torch.randint(100, shape).to(choose(dtypes))
        start = choose([0, 200, 300, 66_000])
        state[f"layers.{i}.{'weight' * 9}"] = choose(
            [
                fresh,
                fresh.conj(),
                fresh.permute(list(reversed(range(len(shape))))),
                shared[start :: choose([500, 66_000])],
                torch.nn.Parameter(torch.rand(shape)),
                torch.rand(shape, requires_grad=True),
                state.get(f"layers.{i // 2}.{'weight' * 9}", fresh),
            ]
        )
    torch.save(state, tmp_path / "many.pt", pickle_protocol=protocol)
    loaded = sd.load(tmp_path / "many.pt")
    assert list(loaded) == list(state)
    for name, tensor in state.items():
        assert_same(loaded[name], tensor)


def test_tensors_are_ordinary_and_outlive_everything(saved, net):
    path = saved(net.state_dict())
    before = path.read_bytes()
    state = sd.load(before)
    weight = state["0.weight"]
    net.load_state_dict(state, assign=True)
    del state
    gc.collect()
    weight.mul_(0).add_(2).requires_grad_().sum().backward()
    assert weight.detach_().tolist() == [[2] * 3] * 4
    assert_same(sd.load(before), torch.load(path))


def test_a_slice_does_not_bring_its_storage_along(saved):
    column = sd.load(saved(torch.ones(100, 100)[:, 3]))
    assert column.untyped_storage().nbytes() == 400


def test_no_code_runs_and_objects_are_data(saved, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    loaded = sd.load(saved({"trap": Trap(), "class": torch.nn.ReLU}))
    assert (loaded["trap"].class_name, loaded["trap"].args) == ("posix.mkdir", [f"{tmp_path}/ran"])
    assert loaded["class"] == sd.Global("torch.nn.modules.activation.ReLU")
    assert not (tmp_path / "ran").exists()


def test_numpy_gets_every_dtype_that_it_can_hold(saved, monkeypatch):
    x = torch.tensor([1.0, 0.5, 2.0])
    names = ["bool", "int8", "float16", "complex64", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
    path = saved({name: x.to(getattr(torch, name)) for name in names})
    for name, array in sd.load(path, "numpy").items():
        assert array.dtype.name == name
        assert array.flags.writeable
        assert array.tobytes() == bytes(x.to(getattr(torch, name)).untyped_storage())
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    assert "bfloat16, which NumPy lacks" in str(failure("unsupported", sd.load, path, "numpy"))
    assert sd.load(path, "numpy", precision=np.float32)["bfloat16"].tolist() == x.tolist()


def test_options_select_rename_and_round(saved, net):
    state = net.state_dict()
    path = saved({"model": state, "step": torch.tensor(1001.0), "big": torch.tensor([1e9])})

    def keys(**options):
        return list(sd.load(path, top_level_key="model", **options))

    assert keys(include="weight", exclude=["^2"], names=["0.bias"]) == ["0.weight", "0.bias"]
    assert keys(where=lambda entry: entry.dtype == "int64") == ["2.num_batches_tracked"]
    assert keys(include="bias", remap={r"^(\d)": "l.$1"}, compact_indices=True) == [
        "l.0.bias",
        "l.1.bias",
    ]
    assert "big" in str(failure("range", sd.load, path, precision=torch.float16))
    half = sd.load(path, precision=torch.float16, exclude="big")
    assert_same(half["model"], net.half().state_dict())
    assert half["step"].dtype == torch.float32
    with pytest.raises(ZeroDivisionError):
        keys(where=lambda entry: 1 / 0)


def test_open_is_lazy_and_checksums_are_checked(saved):
    path = saved({"model": {"fc.weight": torch.full((2, 3), 7.0)}, "log": [torch.ones(1), 5]})
    path.write_bytes(path.read_bytes().replace(np.float32(7).tobytes(), bytes(4), 1))
    file = sd.open(path)
    assert (file.format, list(file), "model.fc" in file) == ("pytorch", ["model", "log"], True)
    assert file["model"].entries() == [sd.Entry("fc.weight", "float32", (2, 3))]
    assert sd.load(file["log"][1]) == 5
    assert "model.fc.weight" in str(failure("checksum", sd.load, file))
    assert sd.load(path, verify_checksums=False)["model"]["fc.weight"][0, 0] == 0


def test_errors_have_our_messages_and_pythons_types(saved, tmp_path):
    path = saved({"meta": torch.empty(2, device="meta"), "x": 1})
    assert "meta device" in str(failure("unsupported", sd.load, path))
    assert sd.load(path, exclude="meta") == {"x": 1}
    missing = failure("io", sd.load, tmp_path / "absent.pt")
    assert isinstance(missing, OSError)
    assert "absent.pt" in str(missing)
    assert pickle.loads(pickle.dumps(missing)).kind == "io"
    assert isinstance(failure("not_found", sd.open(path).__getitem__, "y"), KeyError)
    for options in ({"include": "("}, {"precision": "real"}, {"framework": "jax"}):
        assert isinstance(failure("invalid_argument", sd.load, path, **options), ValueError)
    failure("invalid_argument", sd.open, path, limits={"width": 1})
    with pytest.raises(TypeError, match="threads cannot be -1"):
        sd.load(path, threads=-1)
