"""Records each layer's inputs and outputs, for `sd::Trace` to check a C++ port against.

    with record(model, "reference.pt"):
        model(x)

This file needs only PyTorch, and also works when copied alone.

The recording is a dict in execution order, which `torch.load` reads with `weights_only=True`.
"fc1:input" holds a call's arguments by name, and "fc1:output" what it returned. The model's own
name is empty, and the second call of "fc1" is "fc1#2".
"""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import torch

_T = TypeVar("_T")


class Recording:
    """What `record` yields. The model must be called on one thread at a time."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._calls: dict[str, int] = {}
        self._taken: set[str] = set()
        self._copies: dict[int, torch.Tensor] = {}
        self._in_training: list[str] = []
        self._closed = False

    def tap(self, name: str, value: _T) -> _T:
        """Records `value` as the output of a layer called `name`, and returns it.

        Use it for what no module returns, such as the result of `functional.relu`.
        """
        if self._closed:
            raise RuntimeError(f"cannot tap {name!r}: the recording has ended")
        self._values[f"{self._next_call(name)}:output"] = self._copy(value)
        return value

    def _next_call(self, name: str) -> str:
        while True:
            count = self._calls[name] = self._calls.get(name, 0) + 1
            call = name if count == 1 else f"{name}#{count}"
            if call not in self._taken:
                self._taken.add(call)
                return call

    def _watch(self, name: str, module: torch.nn.Module, hooks: contextlib.ExitStack) -> None:
        running: list[str] = []  # A module may call itself.

        def before(_: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            running.append(self._next_call(name))
            self._values[f"{running[-1]}:input"] = self._copy(_by_name(module, args, kwargs))
            if module.training:
                self._in_training.append(name)

        def after(_: object, __: object, output: object) -> None:
            self._values[f"{running.pop()}:output"] = self._copy(output)

        hooks.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
        hooks.enter_context(module.register_forward_hook(after))

    def _copy(self, value: Any, ancestors: tuple[int, ...] = ()) -> Any:
        """`value` as plain containers of tensors that no later operation can change."""
        import torch

        if isinstance(value, torch.Tensor):
            return self._copy_tensor(value)
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in ancestors:
            return None
        path = (*ancestors, id(value))
        if dataclasses.is_dataclass(value) and not isinstance(value, Mapping | type):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        elif isinstance(value, tuple) and hasattr(value, "_asdict"):
            value = value._asdict()
        if isinstance(value, Mapping):
            return {str(key): self._copy(item, path) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._copy(item, path) for item in value]
        numpy = sys.modules.get("numpy")
        is_array = numpy is not None and isinstance(value, numpy.ndarray | numpy.generic)
        if is_array and value.dtype.kind in "biufc":
            return torch.as_tensor(value.copy())
        return f"<{type(value).__qualname__}>"

    def _copy_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        import torch

        dense = tensor.detach()
        if dense.is_nested:
            dense = dense.to_padded_tensor(0.0)
        elif dense.is_quantized:
            dense = dense.dequantize()
        dense = dense.to_dense().as_subclass(torch.Tensor).resolve_conj().resolve_neg()
        copy = torch.empty(dense.shape, dtype=dense.dtype, device="cpu").copy_(dense)
        # One layer's output is the next one's input, and is stored once unless it has changed.
        earlier = self._copies.get(id(tensor))
        if (
            earlier is not None
            and (earlier.dtype, earlier.shape) == (copy.dtype, copy.shape)
            and earlier.view(-1).view(torch.uint8).equal(copy.view(-1).view(torch.uint8))
        ):
            return earlier
        self._copies[id(tensor)] = copy
        return copy

    def _doubts(self) -> Iterator[str]:
        """Why the recording may mislead."""
        if self._in_training:
            yield (
                f"{self._in_training[0] or 'the model'} ran in training mode, in which dropout is "
                "random and batch norm ignores its statistics; call model.eval() first"
            )
        if ":input" not in self._values:
            yield "the model's own input was not recorded; call model(x), not model.forward(x)"
        # Only the first input counts: masks and token types may well be constant.
        first = next((x for x in _tensors(self._values.get(":input")) if x.numel() > 1), None)
        if first is not None and bool((first == first.flatten()[0]).all()):
            yield (
                "the input is constant, which hides flipped kernels and swapped axes; "
                "record a random or real one"
            )


def _by_name(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """The arguments in the order of `forward`'s parameters, however they were passed."""
    try:
        parameters = list(inspect.signature(module.forward).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    named = {names[i] if i < len(names) else str(i): arg for i, arg in enumerate(args)}
    return named | {p.name: kwargs[p.name] for p in parameters if p.name in kwargs} | kwargs


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)
    elif hasattr(value, "numel"):
        yield value


@contextlib.contextmanager
def record(model: torch.nn.Module, path: str | os.PathLike[str]) -> Iterator[Recording]:
    """Saves the inputs and outputs of each module of `model` that the block calls.

    The file is written when the block ends, and not at all if it raises. Warns if a module ran in
    training mode, or if the model's input is constant.
    """
    import torch

    recording = Recording()
    try:
        with contextlib.ExitStack() as hooks:
            for name, module in model.named_modules():
                recording._watch(name, module, hooks)
            yield recording
    finally:
        recording._closed = True
    if not recording._values:
        raise RuntimeError(f"nothing was recorded for {path}: call the model inside the block")
    partial = f"{os.fspath(path)}.{os.getpid()}.tmp"
    try:
        with open(partial, "wb") as file:
            torch.save(recording._values, file)
        os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)
    for doubt in recording._doubts():
        warnings.warn(doubt, stacklevel=3)
