"""Damage that no checksum shows, which `verify` must find all the same."""

import struct

import numpy as np
import pytest
import torch
from package_checks import failure
from safetensors.torch import save_file
from test_gguf import write as write_gguf

import statedict as sd

STATE = {"w": torch.ones(300)}
WRITERS = {
    "zip": lambda path: torch.save(STATE, path),
    "legacy": lambda path: torch.save(STATE, path, _use_new_zipfile_serialization=False),
    "safetensors": lambda path: save_file(STATE, path),
    "gguf": write_gguf,
}


@pytest.mark.parametrize("name", ["optimizer.bin", "last.ckpt", "checkpoint"])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_damaged_start_fails_the_folder(statedict, tmp_path, writer, name):
    save_file(STATE, tmp_path / "model.safetensors")
    (tmp_path / "tokens.bin").write_bytes(np.arange(1000, 2000, dtype="u2").tobytes())
    WRITERS[writer](file := tmp_path / name)
    statedict("verify", tmp_path)
    file.write_bytes(b"\xff" * 9 + file.read_bytes()[9:])
    result = statedict.run("verify", tmp_path)
    assert result.returncode == 2
    assert name in result.stderr.splitlines()[0]


@pytest.mark.parametrize("name", [b"first", b"other", b"third"])
def test_no_flipped_bit_in_a_gguf_tensors_layout_gives_other_values(tmp_path, name):
    tensors = {key: np.random.rand(4, 32).astype("f4") for key in ("first", "other", "third")}
    data = write_gguf(tmp_path / "m.gguf", tensors, blocks=()).read_bytes()
    start = data.index(name) + len(name) + 4
    assert struct.unpack_from("<QQI", data, start) == (32, 4, 0)
    for bit in range(8 * start, 8 * (start + 28)):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(sd.Error):
            sd.load(bytes(damaged), "numpy")


def test_a_later_part_of_a_gguf_is_not_rewritten(tmp_path):
    write_gguf(tmp_path / "m.gguf", split_max_tensors=3)
    first, second = sorted(tmp_path.iterdir())
    assert "first part" in str(failure("unsupported", sd.save, sd.open(second), second))
    assert len(sd.load(first, "numpy")) == 6
