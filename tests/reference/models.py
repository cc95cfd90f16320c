"""Small models, adapters and quantized folders, for tests that combine features."""

import copy
import json

import peft
import safetensors.torch
import tokenizers
import torch
import transformers

TOKENS = torch.arange(12).reshape(2, 6)
SIZES = {"vocab_size": 24, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}


def llama(folder=None, seed=0, **settings):
    torch.manual_seed(seed)
    config = transformers.LlamaConfig(**SIZES | settings, num_attention_heads=2)
    model = transformers.LlamaForCausalLM(config).eval()
    if folder:
        model.save_pretrained(folder)
    return model


def adapted(base, folder, modules, seed=0):
    torch.manual_seed(seed)
    settings = peft.LoraConfig(r=2, target_modules=modules, init_lora_weights=False)
    model = peft.get_peft_model(copy.deepcopy(base), settings).eval()
    model.save_pretrained(folder, save_embedding_layers=False)
    return model


def tokenizer(folder, words, template=None):
    vocabulary = tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, words[0])
    made = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(vocabulary))
    made.chat_template = template
    made.save_pretrained(folder)


def as_fp8(model, folder):
    """Saves the projections as codes and scales, and rounds the model's own to match."""
    tensors = {}
    for name, weight in model.state_dict().items():
        if not name.endswith("proj.weight"):
            tensors[name] = weight.clone()
            continue
        scale = weight.abs().amax().reshape(1, 1) / 448
        tensors |= {name: (weight / scale).to(torch.float8_e4m3fn), f"{name}_scale_inv": scale}
        weight.copy_(tensors[name].float() * scale)
    model.config.save_pretrained(folder)
    settings = {"quant_method": "fp8", "weight_block_size": [256, 256]}
    config = config_of(folder) | {"quantization_config": settings}
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    return tensors


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def assert_loads_as(folder, reference, kind=transformers.AutoModelForCausalLM):
    found, problems = kind.from_pretrained(folder, output_loading_info=True)
    assert not problems["missing_keys"]
    expected = reference(input_ids=TOKENS).logits
    torch.testing.assert_close(found(input_ids=TOKENS).logits, expected, rtol=1e-3, atol=1e-4)
