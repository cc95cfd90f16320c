"""One rank's blocks of a quantized model, from C."""

import subprocess

import gguf
import numpy as np
import torch
from servers import Web

import statedict as sd


def test_a_ranks_blocks_are_the_files_bytes(build, tmp_path, no_accounts):
    torch.manual_seed(0)
    names = ["blk.0.attn_q.weight", "blk.0.attn_v.weight", "blk.0.ffn_down.weight", "norm.weight"]
    steps = [sd.transform.quantize("attn_q", "Q4_K"), sd.transform.quantize("_v|down", "Q6_K")]
    state = {name: torch.randn(8, 512) for name in names}
    sd.save(state, tmp_path / "m.gguf", transforms=steps, metadata={"general.architecture": "x"})
    words = [build / "examples/c_api/c_rank", "m.gguf", "1", "4", "part.gguf"]
    listing = subprocess.check_output(words, cwd=tmp_path, text=True)
    assert "blk.0.attn_q.weight: Q4_K, 576 bytes" in listing
    whole, part = (gguf.GGUFReader(tmp_path / name).tensors for name in ("m.gguf", "part.gguf"))
    for theirs, ours in zip(whole, part, strict=True):
        assert (ours.name, ours.tensor_type) == (theirs.name, theirs.tensor_type)
        assert np.array_equal(ours.data, theirs.data[2:4] if "attn" in ours.name else theirs.data)
    with Web() as server:
        server.add(tmp_path)
        subprocess.check_output(
            [words[0], f"{server.url}/m.gguf", "1", "4", "far.gguf"], cwd=tmp_path
        )
    assert (tmp_path / "far.gguf").read_bytes() == (tmp_path / "part.gguf").read_bytes()
