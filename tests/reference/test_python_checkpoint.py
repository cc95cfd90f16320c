"""A checkpoint as Python expects it: a mapping, slices, compare and verify."""

import collections.abc
import random

import pytest
import torch
from package_checks import failure

import statedict as sd


def test_it_is_a_mapping_and_a_context_manager(saved):
    with sd.open(saved({"model": {"w": torch.ones(2, 3)}, "epoch": 3})) as file:
        assert isinstance(file, collections.abc.Mapping) and len(file) == 2
        assert list(dict(file)) == ["model", "epoch"] and file.get("none") is None
        ((name, part),) = file["model"].items()
    assert (name, part.shape, part.dtype) == ("w", (2, 3), "float32")
    assert sd.load(part).all() and not hasattr(sd.open(saved({})), "shape")
    assert "closed" in str(failure("invalid_argument", file.keys))


def test_slices_equal_pytorchs(saved):
    whole, draw = torch.arange(120.0).view(6, 5, 4).transpose(0, 2), random.Random(0)
    tensor = sd.open(saved({"w": whole}))["w"]

    def index():
        ends = [draw.choice([None, *range(-8, 8)]) for _ in range(2)]
        return draw.choice([draw.randrange(-4, 4), slice(*ends, draw.randint(1, 3))])

    for _ in range(300):
        indices = [index() for _ in range(draw.randint(1, 3))]
        if draw.random() < 0.3:
            indices.insert(draw.randint(0, len(indices)), ...)
        assert tensor[tuple(indices)].equal(whole[tuple(indices)]), indices
    for wrong, error in [(4, IndexError), ((0,) * 4, IndexError), ([0, 1], TypeError)]:
        with pytest.raises(error):
            tensor[wrong]


def test_slices_and_meta_read_no_more(s3):
    sd.save({"w": (whole := torch.arange(8e6).view(2000, -1)), "n": 1}, url := "s3://b/m.pt")
    s3.log.clear()
    assert sd.open(url)["w"][2:4, ::2].equal(whole[2:4, ::2])
    meta = sd.load(url, map_location="meta")
    assert meta["w"].is_meta and meta["w"].shape == whole.shape and meta["n"] == 1
    assert s3.sent() < whole.nbytes / 8


def test_mmap_maps_privately_and_checks(saved):
    path = saved({"w": torch.arange(1e6)})
    mapped = sd.load(path, mmap=True)["w"]
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if str(path) in line]
    assert any(int(start, 16) <= mapped.data_ptr() < int(end, 16) for start, end in spans)
    assert mapped.add_(1)[5] == 6 and sd.load(path)["w"][5] == 5
    (data := bytearray(path.read_bytes()))[2_000_000] ^= 1
    (damaged := path.with_name("damaged.pt")).write_bytes(data)
    failure("checksum", sd.load, damaged, mmap=True)
    failure("checksum", sd.verify, damaged)


def test_a_shard_size_may_have_a_unit(tmp_path):
    state = {name: torch.zeros(256) for name in "abcd"}
    assert len(sd.save(state, tmp_path / "a.safetensors", max_shard_size="2KiB")) == 3
    assert len(sd.save(state, tmp_path / "b.safetensors", max_shard_size="2 KB")) == 5
    failure("invalid_argument", sd.save, state, tmp_path / "c.safetensors", max_shard_size="big")


def test_compare_and_verify_report_as_text_and_as_html(saved, net):
    assert sd.compare(net, saved(net.state_dict()))
    name, w = "<script>", torch.arange(9.0).view(3, 3)
    found = sd.compare({name: w.t(), "b": w}, saved({name: w, "b": w}))
    assert not found and list(found.differences) == [name] and "transposed" in str(found)
    assert sd.compare({"b": w + 0.01}, {"b": w}, atol=0.1, rtol=0)
    failure("not_found", sd.compare, {}, {})
    checked = sd.verify(saved({name: w / 0}), finite=True)
    assert not checked and (checked.non_finite, checked.checked_bytes) == ({name: 9}, 36)
    assert sd.verify(saved({name: w / 0}))
    for report in (found, checked):
        assert "script" in report._repr_html_() and name not in report._repr_html_()
