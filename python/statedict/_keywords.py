"""The members of C++'s option structs that Python takes as keywords.

Type checkers read these classes, and so does the build, which binds the member of each name.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, TypedDict

from ._checkpoint import Checkpoint
from ._data import Entry, Strings
from .transform import Transform

Format = Literal["pytorch", "safetensors", "npz", "npy", "gguf", "pytorch-distributed", "delta"]


class OpenKeywords(TypedDict, total=False):
    """Of `OpenOptions`."""

    verify_checksums: bool
    limits: Mapping[str, int] | None
    dequantize: bool
    recover_names: bool
    base: object


class SelectKeywords(TypedDict, total=False):
    """Of `LoadOptions`, `SaveOptions` and `CompareOptions`."""

    top_level_key: str | None
    include: Strings
    names: Strings
    where: Callable[[Entry], bool] | None
    exclude: Strings
    remap: Mapping[str, str] | Iterable[tuple[str, str]]
    compact_indices: bool
    transforms: Transform | Iterable[Transform]
    threads: int


class SharedKeywords(SelectKeywords, total=False):
    """The rest of both `LoadOptions` and `SaveOptions`."""

    precision: object


class CompareKeywords(OpenKeywords, SelectKeywords, total=False):
    """The rest of `CompareOptions`."""

    rtol: float | None
    atol: float | None
    norm: float | None
    equal_nan: bool


class LoadKeywords(OpenKeywords, SharedKeywords, total=False):
    """What `load` takes."""


class LoadIntoKeywords(LoadKeywords, total=False):
    """The rest of `LoadOptions`."""

    allow_partial: bool
    allow_unused: bool | None
    validate: bool
    all_or_nothing: bool


class SaveKeywords(SharedKeywords, total=False):
    """The rest of `SaveOptions`."""

    keep_precision: Strings
    format: Format | None
    metadata: Mapping[str, object] | None
    max_shard_size: int | str
    overwrite: bool
    durable: bool
    sequential: bool
    config_from: str | os.PathLike[str] | Checkpoint | None
    family: str | os.PathLike[str] | None
    outtype: str | None
    imatrix: str | os.PathLike[str] | None
    base: object
