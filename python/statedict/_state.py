"""A run's state: the modules, optimizers and other objects in nested dicts and lists."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ._checkpoint import Checkpoint
from ._sharded import is_sharded


def is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_module(value: object) -> bool:
    return hasattr(value, "named_parameters")


def is_optimizer(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].optim.Optimizer)


def has_state(value: object) -> bool:
    return callable(getattr(value, "state_dict", None))


def children(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, Mapping | list | tuple) and not isinstance(value, Checkpoint):
        yield from value.items() if isinstance(value, Mapping) else enumerate(value)


def leaves(value: Any) -> Iterator[Any]:
    yield value
    for _, inner in children(value):
        yield from leaves(inner)


def unwrapped(module: Any) -> Any:
    """The module inside DistributedDataParallel and `torch.compile`."""
    nn = sys.modules["torch"].nn
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    inner = module._modules.get("_orig_mod")
    return module if inner is None else unwrapped(inner)


def names_in(optimizer: Any, state: object) -> list[str] | None:
    """What the modules in `state` call the optimizer's parameters, if that tells them apart."""
    known: dict[int, str] = {}
    for module in filter(is_module, leaves(state)):
        for name, tensor in unwrapped(module).state_dict(keep_vars=True).items():
            known.setdefault(id(tensor), name.replace("_orig_mod.", ""))
    names = [known.get(id(one), "") for group in optimizer.param_groups for one in group["params"]]
    return names if all(names) and len(set(names)) == len(names) else None


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of the plain dicts and lists, with what `change` makes of all else."""
    if type(value) is list:
        return [_mapped(inner, change) for inner in value]
    if isinstance(value, dict) and type(value).__name__ in ("dict", "OrderedDict"):
        return type(value)((key, _mapped(inner, change)) for key, inner in value.items())
    return change(value)


def for_ranks(state: Any) -> Any:
    """`state` under the names of PyTorch's `get_state_dict`, which hold for any parallelism."""

    def named(value: Any) -> Any:
        if is_module(value):
            return unwrapped(value)
        if not is_optimizer(value) or (names := names_in(value, state)) is None:
            return value
        own = value.state_dict()
        numbers = [number for group in own["param_groups"] for number in group["params"]]
        if numbers != list(range(len(names))) or not own["state"].keys() <= set(numbers):
            return own  # Its class has a layout of its own.
        groups = [g | {"params": [names[n] for n in g["params"]]} for g in own["param_groups"]]
        return own | {
            "state": {names[number]: slots for number, slots in own["state"].items()},
            "param_groups": groups,
        }

    return _mapped(state, named)


def gathered(state: Any, keeps: bool) -> Any:
    """`state` with whole tensors for its DTensors, on the host. Every rank calls it."""

    def whole(value: Any) -> Any:
        if has_state(value):
            return _mapped(value.state_dict(), whole)
        if not is_sharded(value):
            return value
        tensor = value.detach().full_tensor()
        return tensor.cpu() if keeps else None

    return _mapped(state, whole)
