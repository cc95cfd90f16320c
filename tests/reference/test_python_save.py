"""`statedict.save`, as PyTorch, safetensors and NumPy read it."""

import argparse
import dataclasses
import pickle
import threading

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch
from package_checks import assert_same, failure

import statedict as sd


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
    theirs = torch.load(tmp_path / "run.pt")
    assert type(theirs["w"]) is torch.nn.Parameter
    for loaded in (theirs, sd.load(tmp_path / "run.pt")):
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
    with pytest.warns(sd.NoteWarning, match="written as dense"):
        sd.save(others, tmp_path / "b.pt")
    assert_same(torch.load(tmp_path / "b.pt"), [2.0, torch.tensor(x).bfloat16(), eye, eye])


def test_save_takes_options_and_checkpoints(saved, net, tmp_path):
    file = sd.open(saved({"model": net.state_dict()}))
    options = {"include": "weight", "precision": "bfloat16", "keep_precision": "^2"}
    sd.save(file["model"], tmp_path / "m", format="safetensors", metadata={"a": "b"}, **options)
    with safetensors.safe_open(tmp_path / "m", "pt") as loaded:
        assert loaded.metadata()["a"] == "b"
        assert_same(loaded.get_tensor("0.weight"), net[0].weight.detach().bfloat16())
        assert_same(loaded.get_tensor("2.weight"), net[2].weight.detach())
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
    (codes := torch.ones(2, dtype=torch.int8)).scale = torch.ones(1)
    for bad in (codes, threading.Lock(), torch.empty(2, device="meta"), freed, np.ma.zeros(2)):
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
