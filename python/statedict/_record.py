"""Records each layer's inputs and outputs, for `sd::Trace` to check a C++ port against.

    with record(model, "reference.pt"):
        model(x)

This file needs only PyTorch, and also works when copied alone.

The recording is a dict in execution order, which `torch.load` reads with `weights_only=True`.
"fc1:input" holds a call's arguments by name, and "fc1:output" what it returned. The model's own
name is empty, and the second call of "fc1" is "fc1#2". A function that "attn" calls is "attn.NAME".
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import enum
import functools
import inspect
import os
import pkgutil
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import torch

_T = TypeVar("_T")
_ATTENTION = "torch.nn.functional.scaled_dot_product_attention"
_ATTENTION_ARGUMENTS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
_DEEPEST_OBJECT = 8


class Recording:
    """What `record` yields. The model must be called on one thread at a time."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._calls: dict[str, int] = {}
        self._taken: set[str] = set()
        self._copies: dict[int, torch.Tensor] = {}
        self._in_training: list[str] = []
        self._running: list[tuple[str, str | None]] = []  # Each module, and its call if recorded.
        self._left_out: dict[str, bool] = {}  # Each class, and whether it is callable.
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

    def _watch(
        self, name: str, module: torch.nn.Module, is_chosen: bool, hooks: contextlib.ExitStack
    ) -> None:
        def before(_: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            call = self._next_call(name) if is_chosen else None
            self._running.append((name, call))
            if call is not None:
                self._values[f"{call}:input"] = self._copy(_by_name(module.forward, args, kwargs))
            if module.training:
                self._in_training.append(name)

        def after(_: object, __: object, output: object) -> None:
            while (top := self._running.pop())[0] != name:
                pass  # That module raised, and this one went on.
            if top[1] is not None:
                self._values[f"{top[1]}:output"] = self._copy(output)

        hooks.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
        hooks.enter_context(module.register_forward_hook(after))

    def _watch_function(
        self, scope: dict[str, Any], name: str, hooks: contextlib.ExitStack
    ) -> None:
        function = scope[name]

        @functools.wraps(function, updated=())
        def watched(*args: Any, **kwargs: Any) -> Any:
            if not self._running or self._running[-1][1] is None:
                return function(*args, **kwargs)
            call = self._next_call(f"{self._running[-1][0]}.{name}".lstrip("."))
            self._values[f"{call}:input"] = self._copy(_by_name(function, args, kwargs))
            result = function(*args, **kwargs)
            self._values[f"{call}:output"] = self._copy(result)
            return result

        scope[name] = watched
        hooks.callback(scope.__setitem__, name, function)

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
        if isinstance(value, list | tuple | collections.deque):
            return [self._copy(item, path) for item in value]
        numpy = sys.modules.get("numpy")
        is_array = numpy is not None and isinstance(value, numpy.ndarray | numpy.generic)
        if is_array and value.dtype.kind in "biufc":
            return torch.as_tensor(value.copy())
        if isinstance(value, torch.dtype | torch.device | enum.Enum | slice | range):
            return str(value)
        return self._copy_object(value, path)

    def _copy_object(self, value: Any, path: tuple[int, ...]) -> Any:
        """The attributes of an object that holds tensors, such as a KV cache, or else its name."""
        import torch

        name = type(value).__qualname__
        if isinstance(value, torch.nn.Module):
            return f"<{name}>"  # The checkpoint has its weights.
        is_data = (
            not inspect.ismodule(value)
            and not inspect.isroutine(value)
            and not isinstance(value, type)
        )
        if is_data and len(path) < _DEEPEST_OBJECT:
            slots = [
                slot for kind in type(value).__mro__ for slot in getattr(kind, "__slots__", ())
            ]
            attributes = {slot: getattr(value, slot, None) for slot in slots if slot[:2] != "__"}
            attributes |= getattr(value, "__dict__", {})
            before = dict(self._left_out)
            copy = self._copy(attributes, path)
            inside, self._left_out = self._left_out, before
            if hasattr(value, "get_seq_length") or any(True for _ in _tensors(copy)):
                # An object's functions are no loss.
                self._left_out |= {kind: False for kind, calls in inside.items() if not calls}
                return {"__class__": name} | copy
        self._left_out[name] = callable(value)
        return f"<{name}>"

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
        if self._left_out:
            yield f"only the names of these objects are recorded: {', '.join(self._left_out)}"
        results = (value for key, value in self._values.items() if key.endswith(":output"))
        halves = {"torch.float16", "torch.bfloat16"}
        if half := next((x.dtype for x in _tensors(list(results)) if str(x.dtype) in halves), None):
            yield (
                f"the model ran in {half}, whose rounding hides small slips; record it in float32, "
                "or judge the port by Tolerance::norm"
            )
        if _is_constant(self._values.get(":input", {})):
            yield (
                "the input is constant, which hides flipped kernels and swapped axes; "
                "record a random or real one"
            )


def _is_constant(arguments: dict[str, Any]) -> bool:
    """Only the first input counts: masks and token types may well be constant."""
    for name, value in arguments.items():
        for x in () if "mask" in name or "position" in name else _tensors(value):
            if x.ndim > 1 and x.shape[-1] == 1 and not x.is_floating_point():
                return False  # It is the one token of a decode step.
            if x.numel() > 1:
                return bool((x == x.flatten()[0]).all())
    return False


def _scopes_of(name: str, model: torch.nn.Module) -> list[dict[str, Any]]:
    """The namespaces through which the model's code may reach a function."""
    owner, _, last = name.rpartition(".")
    classes = {kind for module in model.modules() for kind in type(module).__mro__}
    scopes = [
        vars(sys.modules[kind.__module__]) for kind in classes if kind.__module__ in sys.modules
    ]
    scopes += [getattr(inspect.unwrap(m.forward), "__globals__", {}) for m in model.modules()]
    if owner:
        home = vars(pkgutil.resolve_name(owner))
        scopes = [home, *(scope for scope in scopes if scope.get(last) is home.get(last))]
    return [scope for scope in scopes if callable(scope.get(last))]


def _places_of(names: list[str], model: torch.nn.Module) -> list[tuple[dict[str, Any], str]]:
    """Each namespace and key under which one of the functions lies, once."""
    places: dict[tuple[int, str], tuple[dict[str, Any], str]] = {}
    for name in names:
        last, scopes = name.rpartition(".")[2], _scopes_of(name, model)
        if not scopes and name not in (key for _, key in places):
            raise ValueError(
                f"the model's code has no function {name}; give its full name, with dots"
            )
        places |= {(id(scope), last): (scope, last) for scope in scopes}
    return list(places.values())


def _by_name(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """The arguments in the order of the function's parameters, however they were passed."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        known = (
            _ATTENTION_ARGUMENTS
            if _ATTENTION.endswith(f".{getattr(function, '__name__', '')}")
            else ()
        )
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in known]
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    named = {names[i] if i < len(names) else str(i): arg for i, arg in enumerate(args)}
    return named | {p.name: kwargs[p.name] for p in parameters if p.name in kwargs} | kwargs


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)
    elif hasattr(value, "numel"):
        yield value


def _write(values: object, path: str) -> None:
    import torch

    if "://" in path:
        import statedict  # Only a URL needs the package, so this file also works alone.

        statedict.save(values, path, format="pytorch")
        return
    partial = f"{path}.{os.getpid()}.tmp"
    try:
        with open(partial, "wb") as file:
            torch.save(values, file)
        os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)


@contextlib.contextmanager
def record(
    model: torch.nn.Module,
    path: str | os.PathLike[str],
    *,
    include: str | None = None,
    depth: int | None = None,
    functions: str | Iterable[str] = (),
) -> Iterator[Recording]:
    """Saves the inputs and outputs of each module of `model` that the block calls.

    `include` is a pattern for the modules' names, and `depth` the most parts that those may have.
    The model itself always counts. Calls of the named `functions`, and of
    `scaled_dot_product_attention`, are recorded under the module that makes them.

    The file is written when the block ends, and not at all if it raises. Warns of what may mislead,
    such as training mode, half precision or a constant input.
    """

    recording = Recording()
    try:
        with contextlib.ExitStack() as hooks:
            for name, module in model.named_modules():
                is_chosen = (depth is None or name.count(".") < depth) and re.search(
                    include or "", name
                )
                recording._watch(name, module, not name or bool(is_chosen), hooks)
            wanted = [_ATTENTION, *([functions] if isinstance(functions, str) else functions)]
            for scope, last in _places_of(wanted, model):
                recording._watch_function(scope, last, hooks)
            yield recording
    finally:
        recording._closed = True
    if not recording._values:
        raise RuntimeError(f"nothing was recorded for {path}: call the model inside the block")
    _write(recording._values, os.fspath(path))
    for doubt in recording._doubts():
        warnings.warn(doubt, stacklevel=3)
