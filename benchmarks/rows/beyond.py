"""Loading beyond the usual case: from the disk, a real model, and ten times the size."""

import shutil

from harness import SLACK, Floor, Input, Peer, Row, cpp, python
from inputs import evict, llama
from peers import load_file_and, torch_load

PT = llama("pt")


def download_gpt2(path: str) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("openai-community/gpt2", "model.safetensors"), path)


def larger(gigabytes: int, layers: int) -> Row:
    file = llama("pt", layers)
    return Row(
        f"load-{gigabytes}gb",
        f"a {gigabytes} GB .pt into new memory, checksums on",
        cpp("loading", "fresh", file),
        [Floor("pread and CRC", cpp("floor", "fresh", file, "crc"), within=1.25)],
        memory_limit=lambda: file.size() + SLACK,
    )


GPT2 = Input("gpt2.safetensors", download_gpt2)

ROWS = [
    Row(
        "load-cold",
        "a 1 GB .pt that is not in the page cache, checksums on",
        cpp("loading", "fresh", PT),
        [
            Peer("torch.load", python(torch_load, PT)),
            Floor("the disk, O_DIRECT", cpp("floor", "direct", PT)),
            Floor("O_DIRECT into new memory, CRC", cpp("floor", "direct", PT, "keep"), within=1.11),
            Floor("pread and CRC", cpp("floor", "fresh", PT, "crc")),
        ],
        before_each=lambda: evict(PT),
        page_cache=2**31,
    ),
    Row(
        "load-gpt2",
        "GPT-2, 548 MB of float32 safetensors, into new memory",
        cpp("loading", "fresh", GPT2),
        [
            Peer("load_file, clone", python(load_file_and, GPT2, "clone")),
            Floor("pread", cpp("floor", "fresh", GPT2)),
        ],
        memory_limit=lambda: GPT2.size() + SLACK,
    ),
    larger(3, 31),
    larger(10, 111),
]
