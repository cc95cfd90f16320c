"""Checks keywords, and makes built-in values of them for the native option structs."""

from __future__ import annotations

import difflib
import fractions
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from . import _native, transform
from ._checkpoint import Checkpoint, entry_of, in_memory
from ._data import make_error
from ._frameworks import installed_framework
from .transform import Transform

# What PyTorch or the command calls an option.
_OUR_WORDS = {
    "strict": "allow_partial",
    "dtype": "precision",
    "key": "top_level_key",
    "force": "overwrite",
}


def checked(
    keywords: Mapping[str, Any], known: type, framework: Callable[[], object] = installed_framework
) -> dict[str, Any]:
    """`known` is a class of _keywords.py. The functions of transforms get `framework`'s tensors."""
    for name in keywords.keys() - known.__annotations__.keys():
        nearest = difflib.get_close_matches(_OUR_WORDS.get(name, name), known.__annotations__, 1)
        hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
        raise TypeError(f"unexpected keyword argument {name!r}{hint}")
    plain = {name: _built_in(value) for name, value in keywords.items() if name != "base"}
    if (base := keywords.get("base")) is not None:
        if not isinstance(base, str | os.PathLike | Checkpoint):
            base = in_memory(base)
        plain["base"], plain["what base points into"] = _built_in(base), base
    if (where := keywords.get("where")) is not None:
        if not callable(where):
            raise TypeError(f"where cannot be {where!r}")
        plain["where"] = lambda entry: where(entry_of(entry))
    if keywords.get("precision") is not None:
        plain["precision"] = _dtype_name(keywords["precision"])
    if isinstance(size := plain.get("max_shard_size"), str):
        plain["max_shard_size"] = _bytes_in(size)
    if "transforms" in plain:
        plain["transforms"] = _rules(plain["transforms"], framework)
    if isinstance(metadata := plain.get("metadata"), dict):
        # The option holds text, and the step that it stands for takes any type.
        typed = [key for key, value in metadata.items() if not isinstance(value, str)]
        steps = [transform.set_metadata(key, metadata.pop(key)) for key in typed]
        plain["transforms"] = plain.get("transforms", []) + _rules(steps, framework)
    return plain


def _built_in(value: Any) -> Any:
    """No Python code may run while the native module reads it; see native/gil.hpp."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Checkpoint):
        return value._native
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return list(value)
    return value


def _bytes_in(size: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", size.strip().lower())
    if not match:
        raise make_error("invalid_argument", f'{size!r} is no size such as "5GB" or "512MiB"')
    power = " kmgt".index(match[2] or " ")
    return int(fractions.Fraction(match[1]) * (1024 if match[3] else 1000) ** power)


def _dtype_name(dtype: object) -> str:
    if dtype is float:
        return "float64"  # As in PyTorch and NumPy, where the name "float" differs.
    return dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")


def _rules(transforms: Any, framework: Callable[[], object]) -> list[_native.Transform]:
    rules = transforms if isinstance(transforms, list) else [transforms]
    if not all(isinstance(rule, Transform) for rule in rules):
        raise TypeError("transforms are made by the functions of statedict.transform")
    return [rule._native(framework) for rule in rules]
