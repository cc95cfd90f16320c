"""File objects, buffers and pipes, and the rest of what torch.load and torch.save take."""

import array
import gzip
import io
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
import torch
from package_checks import failure

import statedict as sd

SMALL = {"w": torch.arange(6.0).reshape(2, 3), "step": 4}
LARGE = {"w": torch.arange(9e6), "step": 4}  # Too large for a spool in memory.


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("state", [SMALL, LARGE], ids=["small", "large"])
def test_file_objects_and_pipes(tmp_path, state):
    openers = [open, lambda *a: open(*a, buffering=0), lambda *a: gzip.open(*a, compresslevel=0)]  # noqa: SIM115
    for opener in [*openers, lambda path, mode: fsspec.filesystem("memory").open(str(path), mode)]:
        with opener(tmp_path / "a", "wb") as file:
            file.write(b"head")
            assert sd.save(state, file) == []
        with opener(tmp_path / "a", "rb") as file:
            assert file.read(4) == b"head"
            opened = sd.open(file)
        assert_equal(sd.load(opened), state)
    out, into = (os.fdopen(end, mode, 0) for end, mode in zip(os.pipe(), ("rb", "wb"), strict=True))
    with ThreadPoolExecutor(1) as pool, out:
        pool.submit(sd.save, state, into).add_done_callback(lambda _: into.close())
        assert_equal(sd.load(out), state)


def test_bytes_and_buffers(tmp_path):
    data = sd.to_bytes(SMALL)
    assert_equal(torch.load(io.BytesIO(data)), SMALL)
    for source in (io.BytesIO(data), bytearray(data), memoryview(data), array.array("B", data)):
        assert_equal(sd.load(source), SMALL)
    with open(tmp_path / "a.safetensors", "wb") as file:
        sd.save(SMALL, file)
    assert (tmp_path / "a.safetensors").read_bytes() == sd.to_bytes(SMALL, format="safetensors")
    failure("invalid_argument", sd.to_bytes, SMALL, max_shard_size=1)
    with pytest.raises(TypeError, match="binary"):
        sd.save(SMALL, io.StringIO())


def test_what_scripts_give_to_torch(tmp_path):
    sd.save(SMALL | {"tied": SMALL["w"][0]}, path := tmp_path / "checkpoint.tar")
    assert torch.load(path)["step"] == 4
    for place in ("cpu", torch.device("cpu"), {"cuda:0": "cpu"}, lambda storage, _: storage):
        assert sd.load(path, map_location=place, mmap=True, weights_only=False)["w"].equal(
            SMALL["w"]
        )
    assert sd.load(path, "meta")["tied"].is_meta
    with pytest.raises(FileNotFoundError) as caught:
        sd.load(tmp_path / "absent.pt")
    assert caught.value.kind == "io"


def test_the_command_takes_pipes_both_ways(statedict, saved, tmp_path):
    script = """set -eo pipefail
        cat "$1" | "$0" convert - - --format safetensors | "$0" diff - "$1"
        mkfifo named.safetensors
        "$0" convert <(cat "$1") named.safetensors & "$0" inspect named.safetensors"""
    words = ["bash", "-c", script, statedict.path, saved(LARGE)]
    assert b"(safetensors)" in subprocess.check_output(words, cwd=tmp_path, timeout=60)
    assert "standard input" in statedict.error("inspect", "-", input="")


def test_a_sequential_save_replaces_files_and_shards(tmp_path):
    state = {"a": torch.ones(9), "b": torch.zeros(9)}
    for size in (0, 40, 40, 0):
        files = sd.save(state, path := tmp_path / "m.pt", sequential=True, max_shard_size=size)
        assert sorted(tmp_path.iterdir()) == sorted(files)
        assert_equal(sd.load(path), state)
    failure("io", sd.save, state, path, sequential=True, overwrite=False)


def test_verify_takes_several_paths_and_finds_what_is_not_finite(statedict, tmp_path):
    sd.save(SMALL, good := tmp_path / "good.pt")
    sd.save(
        {"w": torch.tensor([torch.nan, torch.inf, torch.inf]).half(), "b": torch.ones(1)},
        odd := tmp_path / "odd.pt",
    )
    assert statedict.json("verify", good, odd)["ok"]
    result = statedict.run("verify", good, odd, "--finite")
    assert result.returncode == 1 and result.stdout.endswith("  w: 1 NaN, 2 infinite\n")
    result = statedict.run("verify", tmp_path / "absent.pt", tmp_path, "--finite", "--json")
    files = json.loads(result.stdout)["files"]
    assert result.returncode == 2 and [file["ok"] for file in files] == [False, True, False]
    assert files[2]["non_finite"] == [{"name": "w", "nan": 1, "inf": 2}]
