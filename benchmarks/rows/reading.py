"""Commands that look at every value. Their whole process is timed."""

import os

from harness import BUILD, Floor, Input, Row, cpp, process
from inputs import llama

PT, SAFETENSORS = llama("pt"), llama("safetensors")


def write_nudged(path: str) -> None:
    """Half of the elements are one step of bfloat16 away, which is within `diff`'s tolerance."""
    import torch
    from safetensors.torch import save_file

    tensors = torch.load(os.fspath(PT))
    for tensor in tensors.values():
        tensor.view(torch.int16).bitwise_or_(1)
    save_file(tensors, path)


NUDGED = Input("llama-nudged.safetensors", write_nudged)


def row(name: str, job: str, command: str, *files: Input, within: float = 2.5) -> Row:
    ours = process(BUILD / "statedict", *command.split(), *files)
    return Row(name, job, ours, [Floor("pread", cpp("floor", "skim", *files), within=within)])


ROWS = [
    row(
        "diff-equal",
        "diff of a 1 GB .safetensors and a .pt of the same values",
        "diff",
        SAFETENSORS,
        PT,
        within=3,
    ),
    row("diff-close", "the same, with half of the values a rounding apart", "diff", NUDGED, PT),
    row("stats", "inspect --stats of a 1 GB .pt", "inspect --stats", PT),
]
