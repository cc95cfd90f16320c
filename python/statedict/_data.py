"""Plain records and errors."""

from __future__ import annotations

import errno
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Entry:
    """A tensor that is described but not read. `dtype` is spelled as in PyTorch: "bfloat16"."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    quantization: str | None = None
    """The type of the blocks that it is stored in, such as "Q4_K"."""


@dataclass(frozen=True)
class Global:
    """A class or function that a file names, such as "torch.nn.ReLU". It is never imported."""

    name: str


@dataclass(eq=False)
class Object:
    """An instance of an unknown class, as the data from which pickle would have built it."""

    class_name: str
    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)
    state: Any = None
    """What `__setstate__` would get: for most classes, a dict of the attributes."""
    elements: list[Any] = field(default_factory=list)
    """Those of a list's subclass."""
    items: dict[Any, Any] = field(default_factory=dict)
    """Those of a dict's subclass, or a module's parameters, buffers, children and settings."""


@dataclass(frozen=True)
class LoadReport:
    """What `load_into` did. Its members mean what they do in C++."""

    applied: list[str]
    skipped: list[str]
    missing: list[str]
    unused: list[str]
    errors: list[str]
    overflowed: dict[str, int]
    underflowed: dict[str, int]
    top_level_key: str
    notes: list[str]


class NoteWarning(UserWarning):
    """Something was passed over, assumed or not kept as it was."""


class Error(Exception):
    """Any failure of statedict. `kind` is the name of C++'s `ErrorKind`, such as "checksum".

    The kinds "io", "not_found" and "invalid_argument" are also `OSError`, `KeyError` and
    `ValueError`.
    """

    kind: str


class _IOError(Error, OSError):
    pass


class _MissingFileError(_IOError, FileNotFoundError):
    pass


class _NotFoundError(Error, KeyError):
    __str__ = Exception.__str__  # KeyError's would put the message in quotes.


class _ArgumentError(Error, ValueError):
    pass


def make_error(kind: str, message: str) -> Error:
    if kind == "no_such_file":
        missing = _MissingFileError(message)
        missing.kind, missing.errno = "io", errno.ENOENT
        return missing
    types = {"io": _IOError, "not_found": _NotFoundError, "invalid_argument": _ArgumentError}
    error: Error = types.get(kind, Error)(message)
    error.kind = kind
    return error


Strings = str | Iterable[str]


def as_strings(strings: Strings) -> list[str]:
    return [strings] if isinstance(strings, str) else list(strings)
