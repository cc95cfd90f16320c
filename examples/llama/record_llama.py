"""Downloads SmolLM2, and records what `transformers` computes for a prompt and the tokens after it.

model.safetensors, config.json  the model
reference.pt                    each layer, for the prompt and for one decode step
tokens.pt                       the tokens that greedy decoding gives
"""

import argparse
import inspect
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download

# Where statedict is installed, this is `from statedict import record`.
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "python" / "statedict"))
from _record import record  # type: ignore[import-not-found]

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The three largest cities of France are Paris,"
NEW_TOKENS = 16


def published(folder: Path) -> tuple[Any, Any]:
    for file in ("config.json", "model.safetensors"):
        hf_hub_download(NAME, file, local_dir=folder)
    # Its own dtype is bfloat16, whose rounding would hide small slips.
    model = transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model, transformers.AutoTokenizer.from_pretrained(NAME)


def tiny(folder: Path) -> Any:
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=100,
        hidden_size=288,
        intermediate_size=64,
        num_hidden_layers=3,
        num_attention_heads=9,
        num_key_value_heads=3,
        rope_parameters={"rope_type": "default", "rope_theta": 100_000.0},
        initializer_range=0.06,
        tie_word_embeddings=True,
    )
    (model := transformers.LlamaForCausalLM(config)).save_pretrained(folder)
    return model.eval()


def with_cache(model: Any) -> dict[str, Any]:
    """The argument for a new KV cache. transformers has renamed it."""
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    return {name: transformers.DynamicCache(config=model.config)}


def write_reference(folder: Path, model: Any, prompt: torch.Tensor) -> list[int]:
    cache = with_cache(model)

    def next_token(last: torch.Tensor) -> Any:
        return model(last, **cache).logits[:, -1:].argmax(-1)

    with torch.no_grad():
        with record(model, folder / "reference.pt", functions=["apply_rotary_pos_emb"]):
            tokens = [next_token(prompt)]
            tokens.append(next_token(tokens[-1]))
        while len(tokens) < NEW_TOKENS:
            tokens.append(next_token(tokens[-1]))
    torch.save(torch.cat(tokens).flatten(), folder / "tokens.pt")
    return [int(token) for token in tokens]


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes what the llama program reads.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    try:
        model, tokenizer = published(folder)
    except OSError as error:
        print(f"{NAME} cannot be had ({type(error).__name__}), so a small random Llama stands in")
        write_reference(folder, tiny(folder), torch.randint(100, (1, 10)))
        return
    tokens = write_reference(folder, model, tokenizer(PROMPT, return_tensors="pt").input_ids)
    print(f"transformers: {PROMPT}{tokenizer.decode(tokens)}")


if __name__ == "__main__":
    main()
