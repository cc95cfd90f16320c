"""Saving a model that lies in memory to a new file. Our side is contenders/saving.cpp."""

from contender import Result, measure
from harness import INPUTS, SLACK, Floor, Peer, Row, cpp, python
from inputs import llama, remove_outputs


def peer_save(source: str, path: str) -> Result:
    import torch
    from safetensors.torch import save_file

    model = torch.load(source)
    save = save_file if path.endswith(".safetensors") else torch.save
    return measure(lambda: save(model, path))


def row(name: str, job: str, extension: str, speedup: float | None, *options: str) -> Row:
    files = (llama("pt"), INPUTS / f"saved.{extension}")
    peer = "torch.save" if extension == "pt" else "save_file"
    durable = "durable" in options
    return Row(
        name,
        job,
        cpp("saving", "save", *files, *options),
        [
            Peer(peer + (" (not durable)" if durable else ""), python(peer_save, *files), speedup),
            Floor(
                "write and fsync" if durable else "write", cpp("saving", "floor", *files, *options)
            ),
        ],
        memory_limit=lambda: SLACK,
        before_each=remove_outputs,
        page_cache=2**31,
    )


PT_FILES = (llama("pt"), INPUTS / "saved.pt")

ROWS = [
    row("save-pt", "1 GB to a .pt, not durable", "pt", 2),
    row("save-safetensors", "1 GB to a .safetensors with checksums, not durable", "safetensors", 1),
    row("save-durable", "1 GB to a .pt, durable", "pt", None, "durable"),
    Row(
        "save-transposed",
        "1 GB to a .pt, every matrix transposed, not durable",
        cpp("saving", "transposed", *PT_FILES),
        [Floor("a plain save", cpp("saving", "save", *PT_FILES), within=1.5)],
        memory_limit=lambda: SLACK,
        before_each=remove_outputs,
        page_cache=2**31,
    ),
]
