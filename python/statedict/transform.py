"""Steps for the `transforms` of `load` and `save`, and for `transformed`, as they are in C++.

A pattern is an unanchored RE2 expression, and new names replace its match: `$1` is a group. All
but `apply` and `combine` are made from the library's catalog; `help` shows their parameters.
"""

from __future__ import annotations

import inspect
import json
import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from . import _native
from ._checkpoint import Checkpoint
from ._data import Strings, as_strings

__all__ = ["Transform", "apply", "combine"]

_Rule = _native.Transform


class Transform:
    """One step, made by a function of this module."""

    def __init__(self, rule: _Rule | Callable[[object], _Rule], source: object = None) -> None:
        self._rule = rule  # One that calls Python waits to be told the framework.
        self._source = source  # A checkpoint that it reads may point into Python's memory.

    def _native(self, framework: Callable[[], object]) -> _Rule:
        return self._rule if isinstance(self._rule, _Rule) else self._rule(framework())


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


def _plain(value: Any) -> Any:
    """An argument as the text, numbers and lists that a recipe would have."""
    if isinstance(value, Checkpoint):
        return ""  # It travels beside the arguments.
    if isinstance(value, os.PathLike):
        return os.fsencode(value)
    if isinstance(value, type):
        return "float64" if value is float else value.__name__
    if hasattr(value, "tolist"):
        return value.tolist()
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, Iterable) else str(value)


def _function_for(name: str, doc: str, rows: list[tuple[str, str]]) -> Callable[..., Transform]:
    kind, required = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    signature = inspect.Signature(
        [
            inspect.Parameter(own, kind, default=json.loads(default) if default else required)
            for own, default in rows
        ]
    )

    def step(*arguments: Any, **keywords: Any) -> Transform:
        given = signature.bind(*arguments, **keywords).arguments
        source = next((one for one in given.values() if isinstance(one, Checkpoint)), None)
        rule = _Rule.of(
            name, _native.snapshot(_plain(given)), source._native if source is not None else None
        )
        return Transform(rule, source)

    step.__name__ = step.__qualname__ = name
    step.__doc__ = f"{doc}."
    step.__dict__["__signature__"] = signature
    return step


_steps = {row[0]: _function_for(*row) for row in _native.catalog()}
globals().update(_steps)
__all__.extend(_steps)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Callable[..., Transform]: ...
