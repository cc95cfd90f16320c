"""Folders that transformers loads as they are, and JSON files as trees."""

import json
import math

import pytest
import safetensors.torch
import torch
import transformers
from package_checks import failure

import statedict as sd

pytestmark = pytest.mark.filterwarnings("ignore")
TOKENS = torch.arange(12).reshape(2, 6)
SMALL = {"vocab_size": 40, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def as_bin(model, folder):
    model.config.save_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    return folder


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("LlamaForCausalLM", SMALL | {"intermediate_size": 8, "tie_word_embeddings": True}),
        ("LlamaForCausalLM", SMALL | {"intermediate_size": 8}),
        ("BertForMaskedLM", SMALL | {"intermediate_size": 8}),
        ("T5ForConditionalGeneration", SMALL | {"d_ff": 8, "decoder_start_token_id": 0}),
    ],
)
@pytest.mark.parametrize("more", [[], ["--max-shard-size", "3kB"]])
def test_from_pretrained_loads_the_folder(statedict, tmp_path, kind, config, more):
    kind = getattr(transformers, kind)
    model = kind(kind.config_class(**config)).eval()
    base, out = as_bin(model, tmp_path / "base"), tmp_path / "new/out"
    statedict("convert", base, f"{out}/", "--dtype", "bfloat16", *more)
    found, problems = kind.from_pretrained(out, output_loading_info=True)
    assert not any(problems.values())
    assert found.dtype == torch.bfloat16
    torch.testing.assert_close(found.state_dict(), model.bfloat16().state_dict(), rtol=0, atol=0)
    model.save_pretrained(tmp_path / "theirs")
    matrices = {entry.name for entry in sd.open(out).entries() if len(entry.shape) == 2}
    theirs = safetensors.torch.load_file(tmp_path / "theirs/model.safetensors")
    assert matrices == {name for name, tensor in theirs.items() if tensor.ndim == 2}


@pytest.fixture
def base(tmp_path):
    config = {"torch_dtype": "float32", "text_config": {"dtype": "float32"}, "é": [1.0, {}, None]}
    files = {"config.json": json.dumps(config | {"limit": math.inf, "long": 10**30})}
    files |= dict.fromkeys(["tokenizer.json", "merges.txt", "1_Pooling/config.json"], "{}")
    files |= dict.fromkeys(["tf_model.h5", "optimizer.pt", "onnx/model.onnx", "onnx/a.json"], "x")
    for name, text in files.items():
        (path := tmp_path / "base" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    sd.save({"w": torch.ones(9), "v": torch.ones(9)}, tmp_path / "base", max_shard_size=40)
    return tmp_path / "base"


def test_config_and_tokenizer_are_copied_and_no_other_checkpoint(base, tmp_path):
    sd.save(sd.open(base), f"{tmp_path}/out/", precision="float16")
    out = tmp_path / "out"
    names = {str(path.relative_to(out)) for path in out.rglob("*.*")}
    small = {"config.json", "tokenizer.json", "merges.txt", "1_Pooling/config.json"}
    assert names == {"model.safetensors", *small}
    changes = {"torch_dtype": "float16", "text_config": {"dtype": "float16"}}
    assert config_of(out) == config_of(base) | changes
    sd.save(sd.average([base, base]), f"{tmp_path}/same/")
    assert (tmp_path / "same/config.json").read_text() == (base / "config.json").read_text()


def test_files_that_the_folder_has_are_kept(statedict, base, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "tokenizer.json").write_text("mine")
    (out / "config.json").write_text('{"dtype": "float64", "quantization_config": {}, "mine": 1}')
    assert "not this model's" in statedict.error("convert", base, out, "--dtype", "bfloat16")
    (out / "config.json").unlink()
    statedict("convert", base, out, "--dtype", "bfloat16")
    assert (out / "tokenizer.json").read_text() == "mine"
    assert "--force" in statedict.error("convert", base, out, "--dtype", "float16")
    assert config_of(out)["torch_dtype"] == "bfloat16"
    statedict("convert", out, out, "--dtype", "float16", "--force")
    assert config_of(out)["torch_dtype"] == sd.open(out).entries()[0].dtype == "float16"


def test_json_opens_only_under_its_own_name(statedict, base, tmp_path):
    assert sd.load(base / "config.json") == config_of(base)
    assert sd.open(base / "config.json").format == "json"
    assert statedict("show", base / "config.json", "text_config.dtype") == "float32\n"
    (tmp_path / "model.safetensors").write_text('{"error": "not found"}')
    assert "JSON" in str(failure("unsupported", sd.open, tmp_path / "model.safetensors"))
    failure("unsupported", sd.open, base / "1_Pooling")
    (base / "model.safetensors.index.json").rename(base / "shards.json")
    sd.save(sd.open(base / "shards.json"), tmp_path / "odd.json", format="safetensors")
    assert set(sd.load(tmp_path / "odd.json")) == {"w", "v"}
    (tmp_path / "cut.json").write_text('{"a": ')
    failure("corrupt", sd.open, tmp_path / "cut.json")


def test_int8_goes_to_a_file_and_back_to_a_folder(statedict, tmp_path):
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL, intermediate_size=8))
    model.save_pretrained(tmp_path / "base")
    quantize = "--quantize", "proj.weight", "int8"
    assert "would take codes" in statedict.error("convert", "base", "q/", *quantize, cwd=tmp_path)
    statedict("convert", "base", "q.safetensors", *quantize, cwd=tmp_path)
    statedict(
        "convert", "q.safetensors", "out/", "--dequantize", "--config-from", "base", cwd=tmp_path
    )
    found = type(model).from_pretrained(tmp_path / "out")
    torch.testing.assert_close(found.state_dict(), model.state_dict(), rtol=0, atol=1e-3)
