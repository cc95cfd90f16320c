"""Writes the small files that the manual's examples use into the current folder.

It needs torch, transformers, peft and onnx.
"""

import argparse
import json
import shutil
from pathlib import Path

import peft
import tokenizers
import torch
import transformers


class Net(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fc1 = torch.nn.Linear(8, 16)
        self.fc2 = torch.nn.Linear(16, 4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.fc2(self.fc1(x).relu())


def write_net() -> None:
    """net.pt and its export net.onnx; a step later, tuned.pt and the whole run.ckpt."""
    net, x = Net(), torch.randn(2, 8)
    torch.save(net.state_dict(), "net.pt")
    torch.onnx.export(net, (x,), "net.onnx", dynamo=False)
    optimizer = torch.optim.Adam(net.parameters())
    net(x).sum().backward()
    optimizer.step()
    torch.save(net.state_dict(), "tuned.pt")
    run = {"model": net.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3}
    torch.save(run | {"args": argparse.Namespace(lr=0.001)}, "run.ckpt")


def write_llama() -> None:
    """A tiny random Llama in base/, its LoRA in adapter/, and a new family's model in gecko/."""
    split = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    words = [*sorted(split.alphabet()), "th", "<end>"]
    pairs = tokenizers.models.BPE({word: i for i, word in enumerate(words)}, [("t", "h")])
    tokenizer = tokenizers.Tokenizer(pairs)
    tokenizer.pre_tokenizer, tokenizer.decoder = split, tokenizers.decoders.ByteLevel()
    fast = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>")
    fast.save_pretrained("base")
    config = transformers.LlamaConfig(
        vocab_size=len(words),
        hidden_size=256,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        bos_token_id=None,
        eos_token_id=len(words) - 1,
    )
    model = transformers.LlamaForCausalLM(config)
    model.save_pretrained("base")
    lora = peft.LoraConfig(r=4, init_lora_weights=False)
    peft.get_peft_model(model, lora).save_pretrained("adapter")

    file = Path(shutil.copytree("base", "gecko", dirs_exist_ok=True), "config.json")
    names = {"model_type": "gecko", "architectures": ["GeckoForCausalLM"]}
    file.write_text(json.dumps(json.loads(file.read_text()) | names))


if __name__ == "__main__":
    torch.manual_seed(0)
    write_net()
    write_llama()
