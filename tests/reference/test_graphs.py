"""ONNX and torch.export, against the `onnx` package and PyTorch's exporters."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from exported import make
from onnx import TensorProto, helper, numpy_helper
from package_checks import failure
from torch import nn

import statedict as sd

X = np.arange(6, dtype="f4").reshape(2, 3)
NUMBERS = [name for name in TensorProto.DataType.keys() if name not in ("UNDEFINED", "STRING")]  # noqa: SIM118


def model_of(initializers=(), nodes=(), **more):
    return helper.make_model(helper.make_graph(nodes, "g", [], [], initializers, **more))


def assert_equal(found, expected):
    assert sorted(found) == sorted(expected)
    for name, array in expected.items():
        assert found[name].shape == array.shape, name
        np.testing.assert_array_equal(found[name].astype("c16"), array.astype("c16"), name)


@pytest.mark.parametrize("kind", NUMBERS)
def test_every_type_raw_and_typed(kind):
    number = getattr(TensorProto, kind)
    values = np.array([1, -2, 0.5, 1, 0, 3, -1, 1, 2]).reshape(3, 3)
    if kind.startswith(("UINT", "BOOL", "FLOAT8E8M0")):
        values = abs(values)
    array = (values * (1 + 2j) if "COMPLEX" in kind else values).astype(
        helper.tensor_dtype_to_np_dtype(number)
    )
    tensors = [
        numpy_helper.from_array(array, "raw"),
        helper.make_tensor("typed", number, [3, 3], array),
    ]
    tensors.append(helper.make_tensor("empty", number, [0, 2], array[:0]))
    data = model_of(tensors).SerializeToString()
    assert_equal(sd.load(data, "numpy"), {t.name: numpy_helper.to_array(t) for t in tensors})


def test_constants_sparse_tensors_and_subgraphs():
    values = numpy_helper.from_array(np.array([7, 8], "f4"), "sparse")
    flat = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array([1, 5])), [2, 3])
    placed = helper.make_sparse_tensor(
        values, numpy_helper.from_array(np.array([[0, 1], [1, 2]])), [2, 3]
    )
    constants = {"value": numpy_helper.from_array(X), "sparse_value": placed, "value_float": 0.5}
    constants |= {"value_floats": [1.0, 2.0], "value_int": -3, "value_ints": [4, -5]}
    nodes = [helper.make_node("Constant", [], [key], **{key: v}) for key, v in constants.items()]
    inner = model_of([numpy_helper.from_array(X + 1, "w")]).graph
    nodes.insert(0, helper.make_node("If", ["c"], ["y"], then_branch=inner))
    text = helper.make_tensor("text", TensorProto.STRING, [2], [b"a", b"b"])
    model = model_of([numpy_helper.from_array(X, "w"), text], nodes, sparse_initializer=[flat])
    helper.set_model_props(model, {"licence": "MIT"})
    file = sd.open(model.SerializeToString())
    found = sd.load(file, "numpy")
    assert (found.pop("text"), file.metadata) == (["a", "b"], {"licence": "MIT"})
    dense = np.array([[0, 7, 0], [0, 0, 8]])
    expected = constants | {
        "value": X,
        "sparse_value": dense,
        "sparse": dense,
        "w": X,
        "w#2": X + 1,
    }
    assert_equal(found, {name: np.array(value) for name, value in expected.items()})


def test_external_data_stays_inside_the_folder(statedict, tmp_path):
    (folder := tmp_path / "model").mkdir()
    model = model_of([numpy_helper.from_array(X, "a"), numpy_helper.from_array(X + 1, "b")])
    onnx.save(
        model, folder / "m.onnx", save_as_external_data=True, location="data", size_threshold=0
    )
    for path in (folder, folder / "m.onnx", shutil.make_archive(tmp_path / "a", "gztar", folder)):
        assert_equal(sd.load(path, "numpy"), {"a": X, "b": X + 1})
        assert sd.open(path).notes == []
    (folder / "data").rename(tmp_path / "data")
    assert "a" in statedict("inspect", folder)
    assert "data, which is not beside" in str(failure("io", sd.load, folder))
    for location in ("../data", str(tmp_path / "data")):
        model.graph.initializer[0].external_data[0].value = location
        (folder / "m.onnx").write_bytes(model.SerializeToString())
        assert "outside" in str(failure("corrupt", sd.load, folder, include="a"))


def test_opening_reads_no_weights(tmp_path):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    weights = [numpy_helper.from_array(np.ones(1 << 20, "f4"), name) for name in "abc"]
    weights.append(helper.make_tensor("d", TensorProto.INT32, [1 << 20], np.arange(1 << 20)))
    onnx.save(model_of(weights), tmp_path / "m.onnx")
    before = bytes_read()
    assert len(sd.open(tmp_path / "m.onnx").entries()) == 4
    assert bytes_read() - before < 100_000
    assert "truncated" in str(
        failure("corrupt", sd.open, (tmp_path / "m.onnx").read_bytes()[:-999])
    )


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(4, 6, False), nn.ReLU(), nn.Linear(6, 4))
        self.parts = nn.ModuleDict({"out": nn.Linear(4, 4)})
        self.mix = nn.Parameter(torch.randn(4, 4))
        for layer in (self.mlp[2], self.parts["out"]):
            nn.init.zeros_(layer.bias)  # The exporter stores equal tensors once.

    def forward(self, x):
        return self.parts["out"](self.mlp(self.mlp(x))) @ x.new_ones(4, 4) @ self.mix.T


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_recover_names_gives_the_state_dict(tmp_path):
    net = nn.Sequential(Block(), nn.Sequential(Block()), nn.Linear(4, 2, False))
    torch.onnx.export(net, torch.ones(1, 2, 4), tmp_path / "m.onnx", dynamo=False)
    assert "2.weight" not in sd.open(tmp_path / "m.onnx")
    with pytest.warns(sd.NoteWarning, match="stay as they are: onnx::MatMul"):
        found = sd.load(tmp_path / "m.onnx", recover_names=True, exclude="^/|::")
    expected = {name: tensor for name, tensor in net.state_dict().items() if "mix" not in name}
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


class Doubled(nn.Linear):
    def forward(self, x):
        return nn.functional.linear(x, 2 * self.weight, self.bias)


@pytest.mark.filterwarnings("ignore")
def test_a_recovered_name_has_its_own_values(tmp_path):
    net = nn.Sequential(nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.ReLU())
    net.extend([nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8), Doubled(8, 8)]).eval()
    nn.init.normal_(net[1].weight)
    for layer in (net[3], net[5]):
        nn.init.zeros_(layer.bias)  # This exporter merges equal tensors without a trace.
    torch.onnx.export(net, torch.ones(1, 2, 8), tmp_path / "m.onnx", dynamo=True, verbose=False)
    found, state = sd.load(tmp_path / "m.onnx", recover_names=True), net.state_dict()
    assert {"3.weight", "5.weight", "0.weight_folded"} <= set(found)
    assert [name for name in state if name in found and not found[name].equal(state[name])] == []

    stripped = onnx.load(tmp_path / "m.onnx")
    for node in stripped.graph.node:
        del node.metadata_props[:]
    assert "3.weight" not in sd.open(stripped.SerializeToString(), recover_names=True)


@pytest.mark.parametrize("release", ["2.7", "2.8", "present"])
def test_each_layout_of_torch_export(tmp_path, release):
    path = Path(make.__file__).with_name(f"torch-{release}.pt2")
    if release == "present":
        make.export(path := tmp_path / "model.pt2")
        assert sd.open(tmp_path).format == "pytorch-export"
    with pytest.warns(sd.NoteWarning, match="leaves these tensors out.*: mask$"):
        found = sd.load(path)
    make.Model().load_state_dict(found)
    torch.testing.assert_close(dict(found), dict(make.Model().state_dict()), rtol=0, atol=0)
    assert found["head.weight"].data_ptr() == found["tied.weight"].data_ptr()
    assert found["conv.weight"].is_contiguous(memory_format=torch.channels_last)
    assert sd.load(sd.open(path)["mask"]).tolist() == [1, 0, 1]


def test_exported_archives_without_values(tmp_path):
    make.export(tmp_path / "whole.pt2")

    def changed(change):
        with (
            zipfile.ZipFile(tmp_path / "whole.pt2") as old,
            zipfile.ZipFile(tmp_path / "new.pt2", "w") as new,
        ):
            for name in old.namelist():
                new.writestr(*change(name, old.read(name)))
        return tmp_path / "new.pt2"

    fake = changed(lambda name, data: (name, b"" if name.endswith("weight_0") else data))
    assert "fake tensor" in str(failure("unsupported", sd.load, fake))
    compiled = changed(lambda name, data: (name.replace("models/", "data/aotinductor/m/"), data))
    assert "AOTInductor compiled" in str(failure("unsupported", sd.open, compiled))
