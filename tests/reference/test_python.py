"""The Python package against `torch.load` and `torch.save`."""

import argparse
import collections
import dataclasses
import gc
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch

import statedict as sd


def bits(tensor):
    plain = tensor.detach().resolve_conj().resolve_neg()
    return plain.clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)


def assert_same(ours, theirs, name="root"):
    """Allows only the differences that docs/python.md lists."""
    if isinstance(theirs, torch.storage.TypedStorage):
        theirs = torch.empty(0, dtype=theirs.dtype).set_(theirs)
    elif isinstance(theirs, torch.device):
        theirs = str(theirs)
    elif isinstance(theirs, torch.Size):
        theirs = tuple(theirs)
    elif isinstance(theirs, collections.deque):
        theirs = list(theirs)
    elif isinstance(theirs, collections.defaultdict | collections.Counter):
        theirs = dict(theirs)

    if isinstance(theirs, torch.Tensor):
        assert type(ours) is torch.Tensor, name
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        assert theirs.numel() == 0 or bits(ours).equal(bits(theirs)), name
    elif isinstance(theirs, argparse.Namespace):
        assert ours.class_name == "argparse.Namespace", name
        assert_same(ours.state, vars(theirs), name)
    elif isinstance(theirs, dict):
        assert type(ours) is type(theirs), name
        assert [(type(key), key) for key in ours] == [(type(key), key) for key in theirs], name
        assert getattr(ours, "_metadata", None) == getattr(theirs, "_metadata", None), name
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{name}.{key}")
    elif isinstance(theirs, list | tuple):
        assert type(ours) is type(theirs), name
        for i, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{name}.{i}")
    else:
        assert (type(ours), ours) == (type(theirs), theirs), name


def failure(kind, call, *arguments, **options):
    with pytest.raises(sd.Error) as caught:
        call(*arguments, **options)
    assert caught.value.kind == kind, caught.value
    return caught.value


@pytest.fixture
def saved(tmp_path):
    def save(value, **options):
        torch.save(value, tmp_path / "torch.pt", **options)
        return tmp_path / "torch.pt"

    return save


@pytest.fixture(scope="module")
def good(build):
    return build / "fixtures" / "formats" / "good"


@pytest.fixture
def net():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU(), torch.nn.BatchNorm1d(4))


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
        assert_same(loaded[name], tensor.detach().resolve_conj())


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
    with pytest.warns(UserWarning, match="beyond the range of float16 in big"):
        half = sd.load(path, precision=torch.float16)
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


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", ["dtypes.pt", "views.pt", "bare.pt", "many.pt"])
def test_pytorch_reads_what_is_saved(good, tmp_path, name):
    value = torch.load(good / name)
    assert sd.save(value, tmp_path / name) == [tmp_path / name]
    assert_same(torch.load(tmp_path / name), value)


def test_a_training_state_is_saved_with_its_ties(net, tmp_path):
    optimizer = torch.optim.Adam(net.parameters())
    net(torch.randn(5, 3)).sum().backward()
    optimizer.step()
    weight = net[0].weight
    state = {"model": net, "optimizer": optimizer, "w": weight, "t": weight.t(), "d": weight * 2}
    sd.save(state, tmp_path / "run.pt")
    sd.save(state, tmp_path / "run.safetensors")
    expected = state | {"model": net.state_dict(), "optimizer": optimizer.state_dict()}
    for loaded in (torch.load(tmp_path / "run.pt"), sd.load(tmp_path / "run.pt")):
        assert_same(loaded, expected)
        assert loaded["w"].data_ptr() == loaded["t"].data_ptr()
        assert loaded["w"].data_ptr() == loaded["model"]["0.weight"].data_ptr()
    assert safetensors.torch.load_file(tmp_path / "run.safetensors")["t"].equal(weight.t())
    assert_same(sd.load(tmp_path / "run.safetensors")["optimizer"], optimizer.state_dict())


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_awkward_arrays_and_tensors_are_saved(tmp_path):
    x = np.arange(12.0).reshape(3, 4)
    arrays = {
        "fortran": np.asfortranarray(x),
        "reversed": x[::-1, ::2],
        "one_reversed": x[:1][::-1],
        "big_endian": x.astype(">i4"),
        "field": np.array([(1, 2.5), (3, 4.5)], "u1,f4")["f1"],
        "broadcast": np.broadcast_to(x[0], (2, 4)),
        "scalar": np.array(3),
        "empty": x[:0],
    }
    sd.save(arrays, tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as loaded:
        assert {k: v.tolist() for k, v in loaded.items()} == {
            k: v.tolist() for k, v in arrays.items()
        }
    eye = torch.eye(3)
    others = [np.float32(2), x.astype(ml_dtypes.bfloat16), eye.to_sparse(), eye.to_sparse_csr()]
    sd.save(others, tmp_path / "b.pt")
    assert_same(torch.load(tmp_path / "b.pt"), [2.0, torch.tensor(x).bfloat16(), eye, eye])


def test_save_takes_options_and_checkpoints(saved, net, tmp_path):
    file = sd.open(saved({"model": net.state_dict()}))
    options = {"include": "weight", "precision": "bfloat16", "keep_precision": "^2"}
    sd.save(file["model"], tmp_path / "m", format="safetensors", metadata={"a": "b"}, **options)
    with safetensors.safe_open(tmp_path / "m", "pt") as loaded:
        assert loaded.metadata()["a"] == "b"
        assert_same(loaded.get_tensor("0.weight"), net[0].weight.bfloat16())
        assert_same(loaded.get_tensor("2.weight"), net[2].weight)
    files = sd.save(net, tmp_path / "model.safetensors", max_shard_size=64)
    assert len(files) > 2
    assert sd.load(files[-1]).keys() == net.state_dict().keys()


def test_a_checkpoint_is_saved_under_the_limits_that_opened_it(tmp_path):
    # Python's pickler would run out of stack.
    array = pickle.dumps(np.ones(1), 2)
    (tmp_path / "deep.pt").write_bytes(array[:-1] + pickle.TUPLE1 * 1100 + pickle.STOP)
    with pytest.raises(sd.Error, match="depth"):
        sd.open(tmp_path / "deep.pt")
    sd.save(sd.open(tmp_path / "deep.pt", limits={"depth": 1200}), tmp_path / "flat.npy")
    assert np.load(tmp_path / "flat.npy").tolist() == [1]


def test_a_failed_save_names_the_value_and_leaves_the_file(tmp_path):
    path = tmp_path / "x.pt"
    sd.save(None, path)
    freed = torch.ones(9)
    freed.untyped_storage().resize_(0)
    for bad in (threading.Lock(), torch.empty(2, device="meta"), freed, np.ma.zeros(2)):
        assert "x.pt: a.1 is a" in str(failure("unsupported", sd.save, {"a": [1, bad]}, path))
    failure("io", sd.save, 1, path, overwrite=False)
    assert torch.load(path) is None
    assert list(tmp_path.iterdir()) == [path]


def test_objects_are_saved_as_plain_data_with_a_warning(saved, tmp_path):
    config = dataclasses.make_dataclass("Config", ["depth"])(3)
    loaded = sd.load(saved(argparse.Namespace(rate=0.5)))
    with pytest.warns(UserWarning, match="plain data: argparse.Namespace, .*Config"):
        sd.save([loaded, config], tmp_path / "x.pt")
    assert torch.load(tmp_path / "x.pt") == [{"rate": 0.5}, {"depth": 3}]


def test_other_threads_run_during_a_load_and_a_save(tmp_path):
    path, copy = tmp_path / "x.pt", tmp_path / "y.pt"
    sd.save(torch.ones(1 << 22), path, durable=False)
    file = sd.open(path)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The GIL now changes hands only where it is released.
    try:
        for work in (lambda: sd.load(file, "numpy"), lambda: sd.save(file, copy, durable=False)):
            work()  # Imports release it too.
            gate, ran = threading.Lock(), []
            gate.acquire()
            other = threading.Thread(target=lambda gate=gate, ran=ran: ran.append(gate.acquire()))
            other.start()
            gate.release()
            assert any(work() is not None and ran for _ in range(200))
            other.join()
    finally:
        sys.setswitchinterval(interval)


def test_a_channel_delivers_copies_of_the_latest(net):
    channel = sd.Channel()
    subscriber = channel.subscribe()
    assert (channel.version, subscriber.update(timeout=0.01)) == (None, None)
    channel.publish(net, 1)
    channel.publish(net, 5)
    version, weights = subscriber.update()
    assert version == channel.version == 5
    assert_same(weights, net.state_dict())
    weights["0.bias"].zero_()
    assert_same(channel.subscribe().update()[1], net.state_dict())
    assert subscriber.update() is None
    failure("invalid_argument", channel.publish, net, 5)

    threading.Timer(0.05, channel.publish, ([np.ones(2)], 6)).start()
    assert subscriber.update("numpy", timeout=float("inf"))[1][0].tolist() == [1, 1]


def test_a_signal_ends_a_wait():
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            sd.Channel().subscribe().update("numpy", timeout=600)
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_frameworks_are_imported_only_when_needed(build, good, tmp_path):
    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(build / "python")}
        return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)

    script = """if True:
        import sys, statedict as sd
        sd.save({"file": sd.open(sys.argv[1]), "epoch": 1}, sys.argv[2])
        print("torch" in sys.modules, "numpy" in sys.modules)
        sd.load(sys.argv[2], "numpy")
        print("torch" in sys.modules)"""
    assert python("-c", script, good / "small.pt", tmp_path / "x.pt") == "False False\nFalse\n"
    assert python("-m", "statedict", "--version") == f"statedict {sd.__version__}\n"


def test_a_missing_framework_says_how_to_get_it(saved, monkeypatch):
    path = saved(torch.ones(1))
    monkeypatch.setitem(sys.modules, "numpy", None)
    with pytest.raises(ModuleNotFoundError, match=r"statedict\[numpy\]"):
        sd.load(path, "numpy")


def test_record_is_exported(net, tmp_path):
    with sd.record(net.eval(), tmp_path / "trace.pt"):
        y = net(torch.randn(2, 3))
    assert sd.load(tmp_path / "trace.pt")[":output"].equal(y)
