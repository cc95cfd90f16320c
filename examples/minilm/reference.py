"""Downloads all-MiniLM-L6-v2, and records what `transformers` computes for a few sentences.

model.safetensors, config.json  the model, as it is published
reference.pt                    each layer's inputs and outputs, and the sentences' embeddings
"""

import argparse
import sys
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

# Where statedict is installed, this is `from statedict import record`.
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "python" / "statedict"))
from _record import record  # type: ignore[import-not-found]

NAME = "sentence-transformers/all-MiniLM-L6-v2"
# Their lengths differ, so a port that ignores the padding mask fails.
SENTENCES = [
    "A cat sleeps on the windowsill.",
    "The kitten is taking a nap in the afternoon sun, next to the window.",
    "Interest rates rose again.",
]


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes what the minilm program reads.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder

    for file in ("config.json", "model.safetensors"):
        hf_hub_download(NAME, file, local_dir=folder)
    model = AutoModel.from_pretrained(folder).eval()
    batch = AutoTokenizer.from_pretrained(NAME)(SENTENCES, padding=True, return_tensors="pt")

    with torch.no_grad(), record(model, folder / "reference.pt") as recording:
        tokens = model(**batch).last_hidden_state
        # No module computes the embedding, so it is tapped by hand.
        mask = batch["attention_mask"].unsqueeze(-1)
        recording.tap("embedding", functional.normalize((tokens * mask).sum(1) / mask.sum(1)))


if __name__ == "__main__":
    main()
