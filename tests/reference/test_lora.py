"""merge_lora, against PEFT's own merge and against the outputs of the model that it trained."""

import copy
import json

import peft
import pytest
import safetensors.torch
import torch
import transformers
from package_checks import failure
from torch import nn

import statedict as sd
from statedict.transform import merge_lora

pytestmark = pytest.mark.filterwarnings("ignore")
TOKENS = torch.arange(12).reshape(2, 6)
LLAMA = {"vocab_size": 40, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2}


def llama(**more):
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**LLAMA, **more))


def gpt2(kind=transformers.GPT2LMHeadModel):
    return kind(transformers.GPT2Config(vocab_size=40, n_embd=32, n_layer=2, n_head=4))


def trained(base, folder, **settings):
    torch.manual_seed(0)
    model = peft.get_peft_model(copy.deepcopy(base), peft.LoraConfig(**{"r": 4} | settings)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += torch.randn_like(parameter) / 8
    model.save_pretrained(folder)
    return model


def layers():
    torch.manual_seed(0)
    kinds = {
        "embed": nn.Embedding(19, 7),
        "square": nn.Linear(9, 9),
        "wide": nn.Linear(4099, 70),  # Its chunks end within rows.
        "conv1": nn.Conv1d(3, 5, 3),
        "conv2": nn.Conv2d(4, 6, (3, 2)),
        "point": nn.Conv2d(4, 6, 1),
        "conv3": nn.Conv3d(2, 3, 2),
        "head": nn.Linear(5, 2),
    }
    return nn.ModuleDict({"block": nn.ModuleDict(kinds), "attn": nn.MultiheadAttention(8, 2)})


ALL = ["embed", "square", "wide", "conv1", "conv2", "point", "conv3"]


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": [*ALL, "attn"]},
        {"use_rslora": True, "lora_alpha": 5},
        {"use_dora": True},
        {"rank_pattern": {"wide": 7, "conv[12]": 2}, "alpha_pattern": {"^block.square": 0.5}},
        {"modules_to_save": ["head"], "bias": "all"},
        {"lora_bias": True, "target_modules": ["wide", "conv2"], "lora_alpha": 3},
        {"init_lora_weights": "mica", "target_modules": ["wide"]},
        {"init_lora_weights": "nora", "target_modules": ["wide"]},
    ],
    ids=str,
)
def test_each_kind_of_layer_as_peft_merges_it(tmp_path, settings):
    torch.save((base := layers()).state_dict(), tmp_path / "base.pt")
    model = trained(base, tmp_path / "lora", **{"target_modules": ALL} | settings)
    found = sd.load(tmp_path / "base.pt", transforms=[merge_lora(tmp_path / "lora")])
    assert not found["block.wide.weight"].allclose(base["block"]["wide"].weight)
    torch.testing.assert_close(dict(found), dict(model.merge_and_unload().state_dict()))


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (llama, {"target_modules": "all-linear", "use_dora": True}),
        (lambda: llama(tie_word_embeddings=True), {"target_modules": "all-linear"}),
        (lambda: llama(tie_word_embeddings=True), {"modules_to_save": ["lm_head"]}),
        (lambda: llama(tie_word_embeddings=True), {"target_modules": ["embed_tokens", "lm_head"]}),
        (gpt2, {"target_modules": ["c_attn", "c_proj", "c_fc"], "use_dora": True}),
        (lambda: llama(tie_word_embeddings=True), {"modules_to_save": ["embed_tokens"]}),
        (lambda: llama(tie_word_embeddings=True), {"target_modules": ["embed_tokens"]}),
        (gpt2, {"target_modules": ["wte"], "task_type": "CAUSAL_LM"}),
        (gpt2, {"target_modules": ["attn.c_proj"]}),
        (gpt2, {"target_modules": ["attn.c_proj", "lm_head"]}),
    ],
)
def test_a_merged_folder_answers_as_the_adapter_did(statedict, tmp_path, make, settings):
    (base := make()).save_pretrained(tmp_path / "base")
    expected = trained(base, tmp_path / "lora", **settings)(TOKENS).logits
    statedict("convert", "base", "tuned/", "--merge-lora", "lora", cwd=tmp_path)
    tuned = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "tuned")
    torch.testing.assert_close(tuned(TOKENS).logits, expected, rtol=1e-4, atol=1e-4)
    assert not base.eval()(TOKENS).logits.allclose(expected, atol=1e-3)
    statedict("diff", "base", "tuned", "--merge-lora", "lora", "--atol", 0, cwd=tmp_path)


@pytest.mark.parametrize(
    ("tied", "settings"),
    [
        (False, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        (True, {"modules_to_save": ["embed_tokens"]}),
        (True, {"target_modules": ["embed_tokens"]}),
        (True, {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
        (True, {}),
    ],
    ids=str,
)
def test_added_tokens_reach_the_config(statedict, tmp_path, tied, settings):
    llama(tie_word_embeddings=tied).save_pretrained(tmp_path / "base")
    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    base.resize_token_embeddings(48, mean_resizing=False)
    expected = trained(base, tmp_path / "lora", **settings)(TOKENS + 36).logits
    statedict("convert", "base", "tuned/", "--merge-lora", "lora", cwd=tmp_path)
    assert sd.open(tmp_path / "tuned").config["vocab_size"] == 48
    tuned, problems = type(base).from_pretrained(tmp_path / "tuned", output_loading_info=True)
    assert not any(problems.values())
    torch.testing.assert_close(tuned(TOKENS + 36).logits, expected, rtol=1e-4, atol=1e-4)


def test_a_model_without_a_head_gets_none(statedict, tmp_path):
    (base := gpt2(transformers.GPT2ForSequenceClassification)).save_pretrained(tmp_path / "base")
    trained(base, tmp_path / "lora", modules_to_save=["wte"])
    statedict("convert", "base", "tuned/", "--merge-lora", "lora", cwd=tmp_path)
    assert set(sd.load(tmp_path / "tuned")) == set(base.state_dict())


def test_a_prefix_is_dropped_or_added(tmp_path):
    model = trained(base := gpt2(), tmp_path / "lora")
    expected = model.merge_and_unload().transformer.state_dict()
    rule = merge_lora(tmp_path / "lora/adapter_model.safetensors")
    sd.save(base.transformer, path := tmp_path / "a.pt")
    torch.testing.assert_close(sd.load(path, transforms=rule), expected)
    sd.save({"model": base}, path)
    found = sd.load(path, transforms=rule)["model"]["transformer.h.1.attn.c_attn.weight"]
    torch.testing.assert_close(found, expected["h.1.attn.c_attn.weight"])
    sd.save({"model": base, "ema": base}, path)
    assert "top_level_key" in str(failure("mismatch", sd.load, path, transforms=rule))


@pytest.fixture
def small(tmp_path):
    base = nn.Sequential(nn.Linear(64, 128, bias=False)).bfloat16()
    trained(base, tmp_path / "lora", target_modules=["0"], lora_alpha=4)
    parts = safetensors.torch.load_file(tmp_path / "lora/adapter_model.safetensors")
    down, up = (part.double() for part in parts.values())
    sd.save(base, tmp_path / "base.pt")
    return base[0].weight.detach(), up @ down


def test_values_are_rounded_once(tmp_path, small):
    weight, delta = small
    half = merge_lora(tmp_path / "lora", 0.5)
    turn = [sd.transform.transpose("0"), sd.transform.reshape("0", [-1])]
    exact = (weight + delta).t().flatten()
    for dtype in (None, torch.float16, torch.float32):
        found = sd.load(tmp_path / "base.pt", transforms=[half, half, *turn], precision=dtype)
        expected = exact.to(dtype or torch.bfloat16)
        torch.testing.assert_close(found["0.weight"], expected)
        assert dtype is torch.float32 or (found["0.weight"] != expected).sum() < 10


def test_a_quantized_base_is_dequantized_on_the_way(statedict, tmp_path, small):
    codes, scale = (small[0] * 100).to(torch.float8_e4m3fn), torch.tensor(0.01)
    (tmp_path / "fp8").mkdir()
    sd.save({"0.weight": codes, "0.weight_scale": scale}, tmp_path / "fp8/model.safetensors")
    (tmp_path / "fp8/config.json").write_text('{"quantization_config": {"quant_method": "fp8"}}')
    words = ["convert", "fp8", "out/", "--merge-lora", "lora"]
    assert "--dequantize" in statedict.error(*words, cwd=tmp_path)
    statedict(*words, "--dequantize", cwd=tmp_path)
    expected = codes.float() * scale + small[1].float()
    torch.testing.assert_close(sd.load(tmp_path / "out")["0.weight"], expected)
    assert "quantization_config" not in (tmp_path / "out/config.json").read_text()


@pytest.mark.parametrize(
    ("change", "kind", "word"),
    [
        ({"peft_type": "IA3"}, "unsupported", "IA3"),
        ({"init_lora_weights": "pissa"}, "unsupported", "pissa"),
        ({"alora_invocation_tokens": [1]}, "unsupported", "alora"),
        ({"use_dora": True}, "corrupt", "config calls for"),
        ({"r": 5}, "corrupt", "rank 5"),
    ],
)
def test_an_adapter_that_is_no_plain_sum_is_refused(tmp_path, small, change, kind, word):
    config = tmp_path / "lora/adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    assert word in str(failure(kind, merge_lora, tmp_path / "lora"))


def test_a_tensor_that_finds_no_weight_is_an_error(tmp_path, small):
    def error(tensors):
        rule = merge_lora(tmp_path / "lora")
        return str(failure("mismatch", sd.save, tensors, tmp_path / "o.pt", transforms=rule))

    assert "no weight for 0;" in error({"1.weight": small[0]})
    assert "the adapter is for" in error({"0.weight": small[0][:100]})
    file = tmp_path / "lora/adapter_model.safetensors"
    sd.save(sd.load(file) | {"base_model.model.0.lora_E": torch.ones(4)}, file)
    assert "0.lora_E" in error({"0.weight": small[0]})
