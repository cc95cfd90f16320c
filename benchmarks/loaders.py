"""How users call each loader. Each ends with PyTorch tensors that outlive it."""

from collections.abc import Callable
from typing import Any


def with_statedict(library: Any, path: str) -> Any:
    return library.load(path)


def with_streamer(library: Any, path: str) -> Any:
    with library.SafetensorsStreamer() as streamer:
        streamer.stream_file(path)  # By default each tensor owns its memory, and needs no clone.
        return dict(streamer.get_tensors())


def with_ztensor(library: Any, path: str) -> Any:
    import torch

    with library.open(path) as file:
        return {name: torch.from_dlpack(mapped).clone() for name, mapped in file.items()}


def with_pread(library: Any, path: str) -> Any:
    return library.load_file(path, backend="pread")


def with_fastsafetensors(library: Any, path: str, device: str = "cpu") -> Any:
    with library.fastsafe_open([path], nogds=True, device=device) as file:
        return {name: file.get_tensor(name) for name in list(file.keys())}


LOADERS: dict[str, tuple[str, Callable[[Any, str], Any]]] = {
    "statedict": ("statedict", with_statedict),
    "Run:ai's streamer": ("runai_model_streamer", with_streamer),
    "ztensor, clone": ("ztensor", with_ztensor),
    "load_file(backend=pread)": ("safetensors.torch", with_pread),
    "fastsafetensors": ("fastsafetensors", with_fastsafetensors),
}
