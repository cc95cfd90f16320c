"""The files that rows share."""

import os
import shutil
from typing import Any

from harness import INPUTS, Input

# TinyLlama's widths. One layer takes 88 MB in bfloat16, and the two embeddings 262 MB.
VOCABULARY, HIDDEN, KEY_VALUE, INTERMEDIATE = 32000, 2048, 256, 5632
LAYER = {
    "self_attn.q_proj": (HIDDEN, HIDDEN),
    "self_attn.k_proj": (KEY_VALUE, HIDDEN),
    "self_attn.v_proj": (KEY_VALUE, HIDDEN),
    "self_attn.o_proj": (HIDDEN, HIDDEN),
    "mlp.gate_proj": (INTERMEDIATE, HIDDEN),
    "mlp.up_proj": (INTERMEDIATE, HIDDEN),
    "mlp.down_proj": (HIDDEN, INTERMEDIATE),
    "input_layernorm": (HIDDEN,),
    "post_attention_layernorm": (HIDDEN,),
}


def llama_shapes(layers: int) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {"model.embed_tokens.weight": (VOCABULARY, HIDDEN)}
    for layer in range(layers):
        shapes |= {f"model.layers.{layer}.{name}.weight": shape for name, shape in LAYER.items()}
    return shapes | {"model.norm.weight": (HIDDEN,), "lm_head.weight": (VOCABULARY, HIDDEN)}


def write_random(path: str, shapes: dict[str, tuple[int, ...]], dtype: Any) -> None:
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    # Drawing 10 GB of random numbers would take minutes, so each shape is drawn once.
    drawn = {shape: torch.randn(shape).mul_(0.02).to(dtype) for shape in set(shapes.values())}
    tensors = {name: drawn[shape].clone() for name, shape in shapes.items()}
    (save_file if path.endswith(".safetensors") else torch.save)(tensors, path)


def write_llama(path: str, layers: str) -> None:
    import torch

    write_random(path, llama_shapes(int(layers)), torch.bfloat16)


def write_small(path: str, count: str) -> None:
    import torch

    names = (f"layers.{i // 10}.block{i % 10}.weight" for i in range(int(count)))
    write_random(path, dict.fromkeys(names, (8, 8)), torch.float32)


def llama(extension: str, layers: int = 9) -> Input:
    """Llama-shaped bfloat16: 1.05 GB with the default number of layers."""
    return Input(f"llama-{layers}.{extension}", write_llama, [str(layers)])


def small_tensors(extension: str, count: int = 50_000) -> Input:
    """Float32 tensors of [8, 8]."""
    return Input(f"small-{count}.{extension}", write_small, [str(count)])


def evict(path: Input) -> None:
    """Takes the file out of the page cache."""
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def remove_outputs() -> None:
    for path in INPUTS.glob("saved*"):
        (shutil.rmtree if path.is_dir() else os.unlink)(path)
    os.sync()


def write_base(path: str) -> None:
    import transformers

    transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=HIDDEN,
        intermediate_size=INTERMEDIATE,
        num_hidden_layers=9,
        num_key_value_heads=4,
        dtype="bfloat16",
    ).save_pretrained(path)
    write_llama(f"{path}/model.safetensors", "9")


def write_adapter(path: str) -> None:
    import peft
    import transformers

    base = transformers.LlamaForCausalLM.from_pretrained(os.fspath(BASE))
    settings = peft.LoraConfig(r=16, target_modules="all-linear", init_lora_weights=False)
    peft.get_peft_model(base, settings).save_pretrained(path)


BASE, ADAPTER = Input("llama-folder", write_base), Input("llama-lora", write_adapter)
