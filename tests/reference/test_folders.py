"""Folders open as their own libraries take them, and `verify` checks all of one."""

import json
import os

import pytest
import safetensors.torch
import torch
from package_checks import failure

import statedict as sd


def filled(value, count=4):
    return {f"t{i}": torch.full((256,), float(value)) for i in range(count)}


def value_in(path):
    (value,) = {tensor[0].item() for tensor in sd.load(path).values()}
    return value


def write_index(path, shard):
    path.write_text(json.dumps({"weight_map": dict.fromkeys(filled(0), shard)}))


def test_a_file_beside_an_index_that_is_of_no_use(tmp_path):
    safetensors.torch.save_file(filled(1), tmp_path / "model.safetensors")
    write_index(tmp_path / "model.safetensors.index.json", "model.safetensors")
    assert value_in(tmp_path) == 1
    write_index(tmp_path / "model.safetensors.index.json", "model-00001-of-00002.safetensors")
    with pytest.warns(sd.NoteWarning, match="shards are gone"):
        assert value_in(tmp_path) == 1


def test_no_other_file_stands_in_for_a_model_that_is_incomplete(tmp_path):
    files = sd.save(filled(2), tmp_path / "model.safetensors", max_shard_size=2048)
    files[0].unlink()
    safetensors.torch.save_file(filled(1), tmp_path / "model.safetensors")
    assert "several" in str(failure("unsupported", sd.open, tmp_path))
    for file in tmp_path.iterdir():
        file.unlink()
    torch.save(filled(1), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").symlink_to("unmounted/blob")
    assert "model.safetensors" in str(failure("io", sd.open, tmp_path))
    (tmp_path / "config.json").write_text('{"transformers_weights": "other.safetensors"}')
    assert "other.safetensors" in str(failure("io", sd.open, tmp_path))


def test_an_adapter_in_both_formats_opens_as_peft_takes_it(tmp_path):
    safetensors.torch.save_file(filled(1), tmp_path / "adapter_model.safetensors")
    torch.save(filled(2), tmp_path / "adapter_model.bin")
    assert value_in(tmp_path) == 1


def test_a_pipeline_has_a_subtree_for_each_component(statedict, tmp_path):
    parts = {name: ["diffusers", "X"] for name in ("unet", "text_encoder", "scheduler")}
    (tmp_path / "model_index.json").write_text(json.dumps({"_class_name": "P"} | parts))
    (tmp_path / "scheduler").mkdir()
    sd.save(filled(1), tmp_path / "unet/diffusion_pytorch_model.safetensors", max_shard_size=2048)
    sd.save(filled(2), tmp_path / "text_encoder", max_shard_size=9999)
    sd.save(filled(3), tmp_path / "all-in-one.safetensors")
    assert "all-in-one" in sd.open(tmp_path).notes[0]
    (tmp_path / "all-in-one.safetensors").unlink()
    file = sd.open(tmp_path)
    assert {key: value_in(file[key]) for key in file} == {"unet": 1, "text_encoder": 2}
    assert len(statedict("verify", tmp_path).splitlines()) == 1


def test_pieces_of_metas_models_are_named(tmp_path):
    for rank in range(2):
        torch.save(filled(rank), tmp_path / f"consolidated.0{rank}.pth")
    assert "pieces of one model" in str(failure("unsupported", sd.open, tmp_path))
    assert value_in(tmp_path / "consolidated.01.pth") == 1


def test_transformers_reads_a_variant_that_we_saved(tmp_path):
    import transformers

    config = transformers.BertConfig(
        vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2
    )
    model = transformers.BertModel(config)
    model.save_pretrained(tmp_path, variant="fp16", max_shard_size=300_000)
    path, index = tmp_path / "model.fp16.safetensors", "model.safetensors.index.fp16.json"
    for value in (7, 8):
        state = {name: torch.full_like(t, value) for name, t in model.state_dict().items()}
        sd.save(state, path, max_shard_size=20_000)
        assert [file.name for file in tmp_path.glob("*index*")] == [index]
        loaded = transformers.BertModel.from_pretrained(tmp_path, variant="fp16")
        assert loaded.pooler.dense.bias[0] == value
        # Format version 1 spelled the index like this.
        (tmp_path / index).rename(tmp_path / "model.fp16.safetensors.index.json")
        assert sd.load(path)["pooler.dense.bias"][0] == value


def test_verify_checks_every_checkpoint_in_a_folder(statedict, tmp_path):
    sd.save(filled(1), tmp_path, max_shard_size=2048)
    (tmp_path / "step-1").mkdir()
    others = [tmp_path / "optimizer.pt", tmp_path / "rng_state", tmp_path / "step-1/scaler.bin"]
    for file in others:
        torch.save(filled(2), file)
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "done").touch()
    (tmp_path / "tf_model.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(99))
    result = statedict.run("verify", tmp_path)
    assert (result.returncode, result.stdout.count("all checksums match")) == (0, 4)
    assert result.stderr.endswith(f"does not read their formats: {tmp_path / 'tf_model.h5'}\n")

    for file in others:
        os.truncate(file, 100)
    (tmp_path / "ema.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    result = statedict.run("verify", tmp_path)
    assert (result.returncode, result.stdout.count("all checksums match")) == (2, 1)
    assert all(f"{file}: " in result.stderr for file in [*others, tmp_path / "ema.bin"])


def test_verify_passes_no_folder_that_lacks_something(statedict, tmp_path):
    assert "is empty" in statedict.error("verify", tmp_path)
    files = sd.save(filled(1), tmp_path, max_shard_size=2048)
    for missing, word in ((files[0], "is missing"), (files[-1], "index.json is missing")):
        missing.unlink()
        result = statedict.run("verify", tmp_path)
        assert result.returncode == 2
        assert word in result.stderr
