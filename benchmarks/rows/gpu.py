"""Loading to a GPU, where there is one. Our side is contenders/cuda/cuda.cpp."""

import importlib
import shutil
from collections.abc import Callable
from typing import Any

from contender import Result, measure
from harness import Floor, Peer, Row, cpp, python
from inputs import llama
from loaders import with_fastsafetensors

FILE = llama("safetensors")
LOADERS: dict[str, Callable[[Any, str, str], Any]] = {
    "statedict": lambda library, path, device: library.load(path, map_location=device),
    "safetensors.torch": lambda library, path, device: library.load_file(path, device),
    "fastsafetensors": with_fastsafetensors,
}


def load_to_gpu(library: str, path: str) -> Result:
    import torch

    module = importlib.import_module(library)
    torch.ones(1, device="cuda")  # Nobody is timed starting the GPU.
    kept = []

    def job() -> None:
        kept.append(LOADERS[library](module, path, "cuda:0"))
        torch.cuda.synchronize()

    return measure(job)


OTHERS: list[Peer | Floor] = [
    Peer("load_file(device=cuda)", python(load_to_gpu, "safetensors.torch", FILE)),
    Peer("fastsafetensors", python(load_to_gpu, "fastsafetensors", FILE)),
    Floor("the bus, from pinned memory", cpp("cuda", "bus", FILE)),
]
ROWS = [
    Row("gpu-load", "a 1 GB .safetensors into a GPU's buffers", cpp("cuda", "load", FILE), OTHERS),
    Row(
        "gpu-python",
        "statedict.load of it to a GPU",
        python(load_to_gpu, "statedict", FILE),
        OTHERS,
    ),
]
if not shutil.which("nvidia-smi"):
    ROWS = []
