"""A file that is open, and not yet read."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from . import _native
from ._data import Entry
from ._frameworks import Plain, Torch


def entry_of(native: _native.Entry) -> Entry:
    return Entry(native.name, native.dtype, native.shape, native.quantization)


class Checkpoint:
    """What `open` returns: a file's tree, or a part of it. `load` reads it, and `save` takes it.

    It keeps the file open for as long as it lives, and any thread may use it. A part without
    tensors tests and compares as its value.
    """

    def __init__(self, native: _native.Checkpoint, source: object) -> None:
        self._native = native
        self._source = source  # A checkpoint of bytes points into them.

    @property
    def format(self) -> str:
        """Such as "pytorch" or "safetensors"."""
        return self._native.format()

    @property
    def metadata(self) -> dict[str, Any]:
        """What the file carries beside its values, such as safetensors' `__metadata__`."""
        return self._native.metadata()

    @property
    def config(self) -> dict[str, Any]:
        """The model's `config.json`, as steps have changed it. Empty if it has none."""
        return self._native.config()

    @property
    def files(self) -> dict[str, bytes]:
        """The files that go with its weights, such as the tokenizer's. It reads them now."""
        return self._native.files()

    @property
    def notes(self) -> list[str]:
        """What opening the file passed over or assumed."""
        return self._native.notes()

    def digest(self) -> str:
        """32 digits that identify its names, types, shapes and values. It reads every tensor."""
        return self._native.digest()

    def entries(self) -> list[Entry]:
        """Every tensor at or below this node, in file order."""
        return [entry_of(entry) for entry in self._native.entries()]

    def keys(self) -> list[str]:
        """The keys of a dict, the indices of a list or the attributes of an object."""
        return self._native.keys()

    def _value(self) -> Any:
        if self._native.entries():
            raise TypeError("the checkpoint's tensors are not read yet; give it to statedict.load")
        framework = Torch() if "torch" in sys.modules else Plain()
        return _native.load(self._native, framework, _native.LoadOptions({}))[0]

    def _has_keys(self) -> bool:
        """False for a tensor, a number, text and a list of plain values."""
        native = self._native
        return native.is_mapping() or (not native.is_tensor() and bool(native.entries()))

    def __bool__(self) -> bool:
        return bool(self.keys() if self._has_keys() else self._value())

    def __eq__(self, other: object) -> bool:
        if other is self or (other is None and self._native.entries()):
            return other is self
        return bool(self._value() == (other._value() if isinstance(other, Checkpoint) else other))

    def __hash__(self) -> int:
        return id(self) if self._native.entries() else hash(self._value())

    def __format__(self, spec: str) -> str:
        return format(repr(self) if self._native.entries() else self._value(), spec)

    def __str__(self) -> str:
        return format(self)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys() if self._has_keys() else self._value())

    def __contains__(self, path: object) -> bool:
        return self._native.contains(str(path)) if self._has_keys() else path in self._value()

    def __getitem__(self, path: str | int) -> Checkpoint:
        """The part at a key, an index or a dotted path, which may be a prefix of flat names."""
        return Checkpoint(self._native.at(str(path)), self._source)

    def __repr__(self) -> str:
        return f"<statedict.Checkpoint {self._native.text()}>"


def in_memory(obj: object) -> Checkpoint:
    """Whatever `save` takes, as a checkpoint that points into its tensors."""
    return Checkpoint(*_native.describe(obj))
