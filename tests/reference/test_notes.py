"""Nothing that a file stores vanishes without a word."""

import collections
import io
import pickle
import tarfile
import warnings

import numpy as np
import pytest
import safetensors.torch
import torch
from package_checks import failure
from torch import nn

import statedict as sd

X = torch.arange(6.0).reshape(2, 3)


def bytes_of(value, **options):
    torch.save(value, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def with_hidden_tensors():
    module = nn.Sequential(nn.Linear(3, 2), nn.LSTM(1, 1))
    module[0].register_buffer("mask", X + 1, persistent=False)
    module[0].scales = {"input": X + 2, "owner": module}
    module[0].weight.absmax = X + 3
    return module


def test_hidden_tensors_are_named_and_can_be_reached(statedict, saved, tmp_path):
    module = with_hidden_tensors()
    path = saved({"net": module})
    hidden = {"net.0.mask": X + 1, "net.0.scales.input": X + 2, "net.0.weight.absmax": X + 3}
    notes = sd.open(path).notes
    assert [note.rpartition(": ")[2] for note in notes] == [
        "net.0.mask, net.0.scales.input",
        "net.0.weight.absmax",
    ]
    assert statedict.json("inspect", path)["notes"] == notes == sd.open(path)["net"].notes
    out = tmp_path / "out.safetensors"
    for words in (["inspect"], ["verify"], ["show", "net"], ["diff", path], ["convert", out]):
        assert statedict.run(words[0], path, *words[1:]).stderr.count(notes[1]) >= 1, words
    assert len(safetensors.torch.load_file(out)) == len(module.state_dict())

    for name, values in hidden.items():
        statedict("convert", path, out, "--force", "--include", name)
        assert safetensors.torch.load_file(out)[name].equal(values)
    # A pattern for the whole module brings nothing along.
    statedict("convert", path, out, "--force", "--include", r"^net\..*")
    assert len(safetensors.torch.load_file(out)) == len(module.state_dict())


def test_python_warns_under_a_category_of_its_own(saved, tmp_path):
    path = saved(with_hidden_tensors())
    with pytest.warns(sd.NoteWarning) as caught:
        sd.load(path)
    assert [str(warning.message) for warning in caught] == sd.open(path).notes
    with pytest.warns(sd.NoteWarning, match="no weights.*: loss$"):
        sd.save({"loss": nn.MSELoss(), "fc": nn.Linear(1, 1), "empty": {}}, tmp_path / "a.pt")
    with warnings.catch_warnings(action="error"):
        sd.load(saved(nn.LSTM(1, 1)))


@pytest.mark.filterwarnings("ignore:torch.quantize", "ignore:TypedStorage")
def test_include_reaches_the_parts_that_it_names(statedict, saved):
    path = saved({"q": torch.quantize_per_tensor(X, 0.5, 0, torch.qint8), "norm.scale": X})

    def names(pattern):
        listing = statedict.json("inspect", path, "--include", pattern)
        return [item["name"] for item in listing["tensors"] + listing["values"]]

    assert names("q") == ["q"]
    assert names("scale") == ["norm.scale", "q.scale"]
    assert names(r"^q(\.int_repr)?$") == ["q", "q.int_repr"]
    assert names(r"^q\.") == ["q.int_repr", "q.scale", "q.zero_point"]
    assert sd.load(path, names="q.int_repr")["q.int_repr"].equal((2 * X).to(torch.int8))


def npy_bytes(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def with_attribute():
    state = collections.OrderedDict(w=X)
    state.scale = X + 1
    return state


@pytest.mark.parametrize(
    ("data", "note"),
    [
        (pickle.dumps({"w": X.numpy()}) * 2, "pickle is followed by"),
        (bytes_of(X, _use_new_zipfile_serialization=False) * 2, "checkpoint is followed by"),
        (bytes_of(X) + pickle.dumps(X), "zip archive is followed by"),
        (npy_bytes(X.numpy()) * 2, "array is followed by"),
        (pickle.dumps({"state": bytes_of({"module_": {"w": X}})}), "state (with module_)"),
        (bytes_of({"blob": safetensors.torch.save({"w": X})}), "blob (with w)"),
        (bytes_of({"by": {X: 1}}), "keys are not listed"),
        (bytes_of(with_attribute()), "attributes of a dict"),
        (pickle.dumps({"m": np.ma.array([1.0], mask=[True])}), "masked"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_opening_passes_over_gets_a_note(data, note):
    assert [note in found for found in sd.open(data).notes] == [True]


def test_padding_and_other_bytes_get_no_note():
    assert sd.open(bytes_of({"config": pickle.dumps({"torch": 1}), "w": X}) + bytes(99)).notes == []


def test_two_zip_archives_in_one_file_are_an_error():
    for second in (bytes_of(X + 1), bytes_of({"other": X})):
        error = failure("corrupt", sd.open, bytes_of(X) + second)
        assert "two zip archives or more, one after another" in str(error)
        assert f"byte {len(bytes_of(X))}" in str(error)


def test_an_archives_other_members_are_named(tmp_path):
    (tmp_path / "a.pt").write_bytes(bytes_of(X))
    (tmp_path / "b.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(99))
    (tmp_path / "config.json").write_text("{}")
    with tarfile.open(tmp_path / "all.tar", "w") as archive:
        for name in ("a.pt", "b.h5", "config.json"):
            archive.add(tmp_path / name, name)
    assert [note.rpartition(": ")[2] for note in sd.open(tmp_path / "all.tar").notes] == ["b.h5"]


def test_a_pattern_that_matches_nothing_gets_a_warning(statedict, saved, tmp_path):
    path, out = saved({"fc.weight": X, "fc.bias": X}), tmp_path / "out.pt"
    used = ["--exclude", "bias", "--remap", "fc", "head", "--remap", "head", "top"]
    assert not statedict.run("convert", path, out, *used, "--keep-dtype", "top").stderr
    for words in (["--exclude", "typo"], ["--remap", "typo", "x"], ["--keep-dtype", "typo"]):
        said = statedict.run("convert", path, out, "--force", *words).stderr
        assert "warning: " in said
        assert "'typo' matches nothing" in said
    assert "typo" in statedict.run("inspect", path, "--exclude", "typo").stderr
    assert "typo" in statedict.run("diff", path, path, "--remap", "typo", "x").stderr
    with pytest.warns(sd.NoteWarning, match="typo"):
        sd.load(path, exclude="typo")


def test_metadata_is_read_and_a_stale_layout_is_dropped(tmp_path):
    sharding = '{"w": {"saved_offsets": [0, 0]}}'
    metadata = {"licence": "MIT", "DCP_SHARDING_INFO": sharding}
    safetensors.torch.save_file({"w": X}, tmp_path / "a.safetensors", metadata)
    file = sd.open(tmp_path / "a.safetensors")
    assert file.metadata == file["w"].metadata == metadata
    with pytest.warns(sd.NoteWarning, match="DCP_SHARDING_INFO"):
        sd.save(file, tmp_path / "b.safetensors", metadata={"step": "4"})
    expected = {"format": "pt", "licence": "MIT", "step": "4"}
    assert sd.open(tmp_path / "b.safetensors").metadata == expected
    assert sd.open(bytes_of(X)).metadata == {}
