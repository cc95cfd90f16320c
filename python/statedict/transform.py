"""Rules for the `transforms` of `load` and `save`. They mean what they do in C++.

The first argument is an unanchored RE2 pattern, and new names replace its match: `$1` is a group.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from . import _native
from ._data import Strings, as_strings

__all__ = [
    "Transform",
    "apply",
    "combine",
    "concatenate",
    "fold_batch_norm",
    "fold_weight_norm",
    "merge_lora",
    "permute",
    "quantize",
    "reshape",
    "slice",
    "split",
    "transpose",
]

_Rule = _native.Transform


class Transform:
    """One rule, made by a function of this module."""

    def __init__(self, rule: _Rule | Callable[[object], _Rule]) -> None:
        self._rule = rule  # One that calls Python waits to be told the framework.

    def _native(self, framework: Callable[[], object]) -> _Rule:
        return self._rule if isinstance(self._rule, _Rule) else self._rule(framework())


def transpose(tensors: str, axis0: int = -2, axis1: int = -1) -> Transform:
    return Transform(_Rule.transpose(tensors, axis0, axis1))


def permute(tensors: str, order: Iterable[int]) -> Transform:
    """Axis `i` of the result is axis `order[i]` of the source."""
    return Transform(_Rule.permute(tensors, list(order)))


def reshape(tensors: str, shape: Iterable[int]) -> Transform:
    """One extent may be -1."""
    return Transform(_Rule.reshape(tensors, list(shape)))


def slice(tensors: str, axis: int, begin: int, end: int, step: int = 1) -> Transform:
    return Transform(_Rule.slice(tensors, axis, begin, end, step))


def split(tensors: str, into: Strings, axis: int = 0, sizes: Iterable[int] = ()) -> Transform:
    """Cuts each tensor into one part for each name: equal parts, unless `sizes` are given."""
    return Transform(_Rule.split(tensors, as_strings(into), axis, list(sizes)))


def concatenate(first: str, others: Strings, into: str, axis: int = 0) -> Transform:
    """Joins each selected tensor and its `others` into one."""
    return Transform(_Rule.concatenate(first, as_strings(others), into, axis))


def fold_weight_norm(weights: str = "") -> Transform:
    """Replaces the two tensors of each weight norm with the weight that they stand for."""
    return Transform(_Rule.fold_weight_norm(weights))


def fold_batch_norm(
    layers: str, norm: str, eps: float = 1e-5, transposed: bool = False
) -> Transform:
    """Folds into each layer, selected by its module's name, the batch norm that `norm` names."""
    return Transform(_Rule.fold_batch_norm(layers, norm, eps, transposed))


def merge_lora(adapter: str | os.PathLike[str], scale: float = 1) -> Transform:
    """Adds the LoRA or DoRA in a folder of PEFT's, which is opened now."""
    return Transform(_Rule.merge_lora(os.fspath(adapter), scale))


def quantize(tensors: str, type: str) -> Transform:
    """To "int8", which adds `NAME_scale`, or to one of GGUF's types, such as "Q8_0"."""
    return Transform(_Rule.quantize(tensors, type))


def apply(tensors: str, function: Callable[[Any], Any]) -> Transform:
    """Replaces each tensor with what `function` makes of it.

    It gets tensors of `load`'s framework. In a `save` they are PyTorch's, or NumPy's without it.
    """
    return Transform(lambda to: _Rule.apply(tensors, lambda one: [function(one[0])], to))


def combine(
    first: str, others: Strings, outputs: Strings, function: Callable[[list[Any]], Sequence[Any]]
) -> Transform:
    """Like `apply`, from a list of each tensor and its `others` to a list of the `outputs`."""

    def listed(tensors: list[Any]) -> list[Any]:
        made = function(tensors)
        return list(made) if isinstance(made, list | tuple) else [made]

    names = as_strings(others), as_strings(outputs)
    return Transform(lambda to: _Rule.combine(first, *names, listed, to))
