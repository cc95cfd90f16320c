"""Trains a LoRA that knows one sentence: teach.py MODEL FOLDER SENTENCE"""

import sys

import peft
import torch
import transformers


def teach(name: str, folder: str, sentence: str) -> None:
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(sentence + tokenizer.eos_token, return_tensors="pt").input_ids
    base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model = peft.get_peft_model(base, peft.LoraConfig(r=8, target_modules="all-linear"))
    optimizer = torch.optim.Adam([one for one in model.parameters() if one.requires_grad], 2e-3)
    for _ in range(20):
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
    model.save_pretrained(folder)


if __name__ == "__main__":
    teach(*sys.argv[1:])
