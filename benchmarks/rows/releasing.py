"""Preparing a model for release, from file to file. Our side is contenders/converting.cpp."""

from pathlib import Path

from contender import Result, measure
from harness import INPUTS, MIB, Input, Peer, Row, cpp, python
from inputs import ADAPTER, BASE, llama, remove_outputs, write_llama
from peers import peft_merge


def torch_average(*paths: str) -> Result:
    import torch
    from safetensors.torch import save_file

    def job() -> None:
        sums = {name: tensor.float() for name, tensor in torch.load(paths[0]).items()}
        for path in paths[1:-1]:
            for name, tensor in torch.load(path).items():
                sums[name] += tensor
        save_file({name: (t / (len(paths) - 1)).bfloat16() for name, t in sums.items()}, paths[-1])

    return measure(job)


MERGE = (BASE, ADAPTER, f"{INPUTS}/saved/")
STEPS = [llama("pt"), *(Input(f"llama-step-{i}.pt", write_llama, ["9"]) for i in (1, 2))]
SOUP: tuple[Input | Path, ...] = (*STEPS, INPUTS / "saved.safetensors")

ROWS = [
    Row(
        "merge-lora",
        "a rank-16 LoRA into all linear layers of a 1 GB folder, saved, not durable",
        cpp("converting", "merged", *MERGE),
        [Peer("PEFT: load, merge, save", python(peft_merge, *MERGE), speedup=5)],
        memory_limit=lambda: 64 * MIB,
        before_each=remove_outputs,
        page_cache=2**31,
    ),
    Row(
        "average",
        "the mean of three 1 GB .pt files, saved, not durable",
        cpp("converting", "averaged", *SOUP),
        [Peer("torch.load, add, save_file", python(torch_average, *SOUP), speedup=3)],
        memory_limit=lambda: 64 * MIB,
        before_each=remove_outputs,
        page_cache=2**31,
    ),
]
