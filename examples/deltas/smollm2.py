"""Prints the bytes that each step of training SmolLM2 takes in a stored channel."""

import tempfile
from pathlib import Path

import torch
import transformers

import statedict

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = (Path(__file__).parents[2] / "LICENSE").read_text()


def main(folder: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    worker = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.bfloat16)
    tokens = transformers.AutoTokenizer.from_pretrained(NAME)(TEXT, return_tensors="pt").input_ids
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, weight_decay=0)
    channel = statedict.Channel.stored(folder)
    subscriber = channel.subscribe()
    for step in range(9):
        before = [one.clone() for one in worker.parameters()]
        channel.publish(model, step, precision="bfloat16")
        subscriber.update(into=worker)
        pairs = zip(before, worker.parameters(), strict=True)
        changed = sum(int((old != new).sum()) for old, new in pairs)
        size = sum(file.stat().st_size for file in folder.glob(f"version-{step:09}-*"))
        print(f"step {step}: {changed / model.num_parameters():.2%} changed, {size:,} bytes")
        batch = tokens[:, 20 * step :][:, :64]
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made:
        main(Path(made))
