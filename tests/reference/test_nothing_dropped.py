"""Shards and NumPy's formats keep all that was saved, or the save is refused."""

import collections
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from package_checks import assert_same, failure

import statedict as sd

STORED = Path(__file__).parents[1] / "stored/v3"
RUN = {
    "model": collections.OrderedDict({"fc.weight": torch.arange(6.0), "fc.bias": torch.ones(2)}),
    "optimizer": {
        "state": {0: {"exp_avg": torch.zeros(6)}},
        "param_groups": [{"betas": (0.9, 0.99), "foreach": None, "params": [0]}],
    },
    "milestones": collections.Counter({30: 1}),
    "scaler": {},
    "step": 3,
}


@pytest.mark.parametrize("name", ["run.pt", "run.safetensors"])
def test_shards_keep_the_tree(tmp_path, name):
    assert len(sd.save(RUN, tmp_path / name, max_shard_size=24)) > 2
    assert_same(sd.load(tmp_path / name), RUN)
    assert_same(sd.load(shutil.make_archive(tmp_path.with_suffix(".a"), "tar", tmp_path)), RUN)
    assert "statedict.tree" not in sd.open(tmp_path / name).metadata


@pytest.mark.parametrize("name", ["run.pt", "run.safetensors"])
def test_shards_keep_the_types_of_tensors(tmp_path, name):
    state = {"p": torch.nn.Parameter(torch.ones(6)), "a": np.ones(6), "t": torch.ones(6)}
    sd.save(state, tmp_path / name, max_shard_size=24)
    assert list(map(type, sd.load(tmp_path / name).values())) == list(map(type, state.values()))


def test_the_tree_in_an_index_is_checked(tmp_path):
    assert_same(sd.load(STORED / "nested_pt/run.pt"), RUN)
    index = shutil.copytree(STORED / "nested_pt", tmp_path / "copy") / "run.pt.index.json"
    files = set(json.loads(index.read_text())["weight_map"].values())
    flat = {key: one for file in files for key, one in torch.load(index.parent / file).items()}
    assert flat["step"] == 3 and flat["model.fc.bias"].tolist() == [1, 1]
    index.write_text(index.read_text().replace("0.99", "0.98"))
    failure("checksum", sd.open, index)


def test_npz_holds_numbers_and_text_as_numpy_saves_them(tmp_path):
    plain = {"epoch": 3, "scale": 0.25, "on": True, "sizes": [1, 2], "name": "é😀", "blank": ""}
    sd.save({"w": torch.ones(2)} | plain, tmp_path / "ours.npz")
    np.savez(tmp_path / "theirs.npz", w=np.ones(2, "f4"), **plain)
    with np.load(tmp_path / "ours.npz") as ours, np.load(tmp_path / "theirs.npz") as theirs:
        assert list(ours) == list(theirs)
        for name in theirs:
            np.testing.assert_array_equal(ours[name], theirs[name], strict=True)


@pytest.mark.parametrize(
    ("name", "value"), [("a.npz", b"\0"), ("a.npz", 10**30), ("a.npz", "x\0"), ("a.npy", 0.25)]
)
def test_a_value_that_numpy_cannot_hold_is_refused(tmp_path, name, value):
    state = {"w": torch.ones(2), "extra": value}
    assert "extra" in str(failure("unsupported", sd.save, state, tmp_path / name))
    sd.save(state, tmp_path / name, exclude="extra")


@pytest.mark.parametrize("name", ["a/b", "a.npy", ".a", ".", "a.pt", "../a", "a/", "", "a/._b"])
def test_a_name_comes_back_from_npz_or_is_refused(tmp_path, name):
    state = {name: torch.ones(2), "w": torch.zeros(2)}
    if name in ("a/", "", "a/._b"):
        assert "remap" in str(failure("unsupported", sd.save, state, tmp_path / "a.npz"))
    else:
        sd.save(state, tmp_path / "a.npz")
        assert list(sd.load(tmp_path / "a.npz")) == list(state)
