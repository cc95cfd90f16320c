"""Loading to a GPU, where there is one. Our side is contenders/cuda/cuda.cpp."""

import importlib
import shutil
import sys

from contender import Result, measure
from harness import BUILD, Floor, Peer, Row, cpp, python
from inputs import llama

FILE = llama("safetensors")


def load_to_gpu(library: str, path: str) -> Result:
    import torch
    from safetensors.torch import load_file

    sys.path.insert(0, str(BUILD / "python"))
    statedict = importlib.import_module("statedict")
    torch.ones(1, device="cuda")  # Neither side is timed starting the GPU.
    kept = []

    def job() -> None:
        ours = library == "statedict"
        kept.append(statedict.load(path, map_location="cuda") if ours else load_file(path, "cuda"))
        torch.cuda.synchronize()

    return measure(job)


OTHERS: list[Peer | Floor] = [
    Peer("load_file(device=cuda)", python(load_to_gpu, "safetensors", FILE)),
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
