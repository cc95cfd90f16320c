"""Files that people really have, from the libraries that write them."""

import gzip
import io
import pickle
import struct
import tarfile
import zlib

import dill
import joblib
import ml_dtypes
import numpy as np
import pytest
import torch
from package_checks import assert_same, failure
from torch import nn

import statedict as sd

X = np.arange(24, dtype="f4").reshape(2, 3, 4)
ARRAYS = {
    "plain": X,
    "fortran": np.asfortranarray(X),
    "big_endian": X.astype(">i2"),
    "strided": X[:, ::2],
    "empty": X[:0],
    "rank_0": np.array(2.5),
    "large": np.arange(100_000),
}


def assert_arrays(found, expected):
    assert list(found) == list(expected)
    for name, array in expected.items():
        assert found[name].dtype == array.dtype.newbyteorder("="), name
        np.testing.assert_array_equal(found[name].astype("f8"), array.astype("f8"), strict=True)


def test_an_optimizer_object_opens(statedict, saved, tmp_path):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(4)).sum().backward()
    optimizer.step()
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    path = saved({"model": model.state_dict(), "scheduler": scheduler})
    file = sd.open(path)
    assert_same(sd.load(file["model"])["1.bias"], model[1].bias.detach())
    names = [entry.name for entry in file.entries() if entry.name.endswith("exp_avg")]
    for name, state in zip(names, optimizer.state.values(), strict=True):
        assert sd.load(file[name]).equal(state["exp_avg"])
    assert file.notes == []
    statedict("convert", path, tmp_path / "out.pt")
    assert len(torch.load(tmp_path / "out.pt")["scheduler"]["optimizer"]["state"]) == 4


@pytest.mark.parametrize("compress", [0, 3, ("gzip", 1)])
@pytest.mark.parametrize("protocol", [2, 5])
def test_joblib(tmp_path, compress, protocol):
    others = {"text": np.array(["ab", "c"]), "objects": np.array([{"w": X}, None]), "after": 7}
    records = np.zeros(3, "i4,f8")
    joblib.dump(ARRAYS | {"records": records} | others, tmp_path / "a", compress, protocol)
    with pytest.warns(sd.NoteWarning, match="stay objects.*: records$"):
        found = sd.load(tmp_path / "a", "numpy")
    assert_arrays({name: found[name] for name in ARRAYS}, ARRAYS)
    assert (found["text"], found["after"]) == (["ab", "c"], 7)
    assert_arrays(found["objects"][0], {"w": X})
    failure("corrupt", sd.open, (tmp_path / "a").read_bytes()[:-400])


class JaxArray:
    """Pickles as JAX's arrays do, which spares the tests that large package."""

    def __init__(self, array):
        self.array = array

    def __reduce__(self):
        return _reconstruct_array, (*self.array.__reduce__(), {"weak_type": False})


def _reconstruct_array(*_):
    raise AssertionError("it is never called")


class Subclass(np.ndarray):
    """dill rebuilds a subclass's arrays through a function of its own."""


def test_arrays_of_jax_dill_and_ml_dtypes():
    narrow = {name: X.astype(getattr(ml_dtypes, name)) for name in ("bfloat16", "float8_e4m3fn")}
    arrays = ARRAYS | narrow
    for data in (
        pickle.dumps(arrays, 2),
        pickle.dumps(arrays, 5),
        pickle.dumps({name: JaxArray(array) for name, array in arrays.items()}),
        dill.dumps(arrays),
        dill.dumps({name: array.view(Subclass) for name, array in arrays.items()}, byref=True),
    ):
        assert_arrays(sd.load(data, "numpy"), arrays)
    assert sd.load(pickle.dumps([ml_dtypes.bfloat16(1.5), np.float16(-2)])) == [1.5, -2]


class Persistent(nn.Sequential):
    """Pickles as StyleGAN's modules do."""

    def __reduce__(self):
        return _reconstruct_array, ({"version": 6, "state": vars(self), "seed": torch.ones(1)},)


def test_a_module_that_a_call_rebuilds_has_its_usual_names():
    module = Persistent(nn.Linear(2, 2), Persistent(nn.BatchNorm1d(2)))
    file = sd.open(pickle.dumps({"G": module}))
    assert [entry.name for entry in file["G"].entries()] == list(module.state_dict())
    assert "G.args.0.seed" in file.notes[0]


def tar_of(**members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                info.size = len(content)
            else:
                info.type, info.linkname = content
            archive.addfile(info, io.BytesIO(content) if info.size else None)
    return buffer.getvalue()


def test_gzip_around_any_file(tmp_path):
    # It is larger than a spool in memory.
    tensors = {"w": torch.arange(9_000_000, dtype=torch.int32) // 999, "b": torch.randn(3)}
    for name in ("a.pt", "a.safetensors", "a.npz"):
        sd.save(tensors, tmp_path / name, durable=False)
        data = (tmp_path / name).read_bytes()
        in_two = gzip.compress(data[:9], 1) + gzip.compress(data[9:], 1)
        assert_same(sd.load(in_two), tensors)
    assert_same(sd.load(gzip.compress(tar_of(**{"a.npz": data}), 1)), tensors)


def test_gzip_is_checked_and_bounded(saved):
    whole = gzip.compress(saved(torch.zeros(100_000)).read_bytes())
    assert "truncated" in str(failure("corrupt", sd.open, whole[:-9]))
    damaged = whole[:-6] + bytes([whole[-6] ^ 1]) + whole[-5:]
    failure("checksum", sd.open, damaged)
    assert sd.load(damaged, verify_checksums=False).shape == (100_000,)
    assert "gzip" in str(failure("unsupported", sd.open, gzip.compress(b"step,loss\n" * 99)))
    twice = zlib.compress(gzip.compress(saved(torch.zeros(3_000_000)).read_bytes()))
    assert "expanded_bytes" in str(failure("limit", sd.open, twice, limits={"expanded_bytes": 1}))
    failure("limit", sd.open, gzip.compress(gzip.compress(gzip.compress(whole))))


def test_links_in_a_tar_are_followed_inside_it():
    links = {
        "run/best.pkl": (tarfile.LNKTYPE, "run/3.pkl"),
        "run/last.pkl": (tarfile.SYMTYPE, "best.pkl"),
        "run/loop.pkl": (tarfile.SYMTYPE, "loop.pkl"),
        "run/out.pkl": (tarfile.SYMTYPE, "../../3.pkl"),
    }
    with pytest.warns(sd.NoteWarning, match="run/loop.pkl, run/out.pkl"):
        found = sd.load(tar_of(**{"run/3.pkl": pickle.dumps(X)}, **links), "numpy")
    assert_arrays(found, dict.fromkeys(["3", "best", "last"], X))


def test_torch7_is_named():
    tensor = struct.pack("<3i", 4, 1, 3) + b"V 1" + struct.pack("<i", 17) + b"torch.FloatTensor"
    table = struct.pack("<5i", 3, 1, 1, 2, 6) + b"weight" + tensor
    for data in (tensor, table):
        assert "Torch7" in str(failure("unsupported", sd.open, data))
