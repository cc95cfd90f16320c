"""A file that is open, and not yet read."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from . import _native
from ._data import Entry


def entry_of(native: _native.Entry) -> Entry:
    return Entry(native.name, native.dtype, native.shape, native.quantization)


class Checkpoint:
    """What `open` returns: a file's tree, or a part of it. `load` reads it, and `save` takes it.

    It keeps the file open for as long as it lives, and any thread may use it.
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
    def notes(self) -> list[str]:
        """What opening the file passed over or assumed."""
        return self._native.notes()

    def entries(self) -> list[Entry]:
        """Every tensor at or below this node, in file order."""
        return [entry_of(entry) for entry in self._native.entries()]

    def keys(self) -> list[str]:
        """The keys of a dict, the indices of a list or the attributes of an object."""
        return self._native.keys()

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __contains__(self, path: str | int) -> bool:
        return self._native.contains(str(path))

    def __getitem__(self, path: str | int) -> Checkpoint:
        """The part at a key, an index or a dotted path, which may be a prefix of flat names."""
        return Checkpoint(self._native.at(str(path)), self._source)

    def __repr__(self) -> str:
        return f"<statedict.Checkpoint {self._native.text()}>"
