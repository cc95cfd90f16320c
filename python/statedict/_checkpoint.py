"""A file that is open, and not yet read."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from . import _native as native_module
from ._data import Entry, make_error
from ._frameworks import Plain, Torch, installed_framework

if TYPE_CHECKING:
    from typing_extensions import Self


def entry_of(native: native_module.Entry) -> Entry:
    return Entry(native.name, native.dtype, native.shape, native.quantization)


class Checkpoint(Mapping[str, Any]):
    """What `open` returns: a file's tree, or a part of it. `load` reads it, and `save` takes it.

    It maps keys to parts, and keeps the file open until it is closed or freed. Any thread may use
    it. A part without tensors tests and compares as its value.
    """

    def __init__(self, native: native_module.Checkpoint, source: object) -> None:
        self._held: native_module.Checkpoint | None = native
        self._source = source  # A checkpoint of bytes points into them.

    @property
    def _native(self) -> native_module.Checkpoint:
        if self._held is None:
            raise make_error("invalid_argument", "the checkpoint is closed")
        return self._held

    def close(self) -> None:
        """Lets go of the file. The parts that were taken from it stay open."""
        self._held = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _entry(self) -> Entry:
        if not self._native.is_tensor():
            raise AttributeError("this part of the checkpoint is no tensor")
        return self.entries()[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of a tensor."""
        return self._entry().shape

    @property
    def dtype(self) -> str:
        """Of a tensor, such as "bfloat16"."""
        return self._entry().dtype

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

    def keys(self) -> list[str]:  # type: ignore[override]
        """The keys of a dict, the indices of a list or the attributes of an object."""
        return self._native.keys()

    def _value(self) -> Any:
        if self._native.entries():
            raise TypeError("the checkpoint's tensors are not read yet; give it to statedict.load")
        framework = Torch() if "torch" in sys.modules else Plain()
        return native_module.load(self._native, framework, native_module.LoadOptions({}))[0]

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

    def __len__(self) -> int:
        if self._native.is_tensor() and self.shape:
            return self.shape[0]
        return len(self.keys() if self._has_keys() else self._value())

    def __getitem__(self, path: Any) -> Any:
        """The part at a key, an index or a dotted path, which may be a prefix of flat names.

        Of a tensor, integers and slices read just those values.
        """
        if self._native.is_tensor() and not isinstance(path, str):
            return self._read(path if isinstance(path, tuple) else (path,))
        return Checkpoint(self._native.at(str(path)), self._source)

    def _read(self, indices: tuple[Any, ...]) -> Any:
        shape, gaps = self.shape, [i for i, index in enumerate(indices) if index is Ellipsis]
        at = gaps[0] if gaps else len(indices)
        before, after = indices[:at], indices[at + 1 :]
        if (left := len(shape) - len(before) - len(after)) < 0:
            raise IndexError(f"too many indices for a tensor of shape {list(shape)}")
        indices = (*before, *[slice(None)] * left, *after)
        ranges = list(map(_range_of, indices, shape))
        part = self._native.sliced(
            [[one.start, max(one.start, one.stop), one.step] for one in ranges]
        )
        # A checksum covers a whole tensor, so it would have a part read all the rest.
        options = native_module.LoadOptions({"verify_checksums": tuple(map(len, ranges)) == shape})
        values = native_module.load(part, installed_framework(), options)[0]
        return values[tuple(slice(None) if isinstance(one, slice) else 0 for one in indices)]

    def __repr__(self) -> str:
        return f"<statedict.Checkpoint {'closed' if self._held is None else self._held.text()}>"


def _range_of(index: Any, extent: int) -> range:
    if isinstance(index, slice):
        if (chosen := range(extent)[index]).step < 0:
            raise ValueError("a slice's step must be positive")
        return chosen
    if isinstance(index, bool) or not hasattr(index, "__index__"):
        raise TypeError(f"an unread tensor takes integers and slices, not {index!r}; load it first")
    if not -extent <= (number := operator.index(index)) < extent:
        raise IndexError(f"index {number} is outside an axis of {extent}")
    return range(number % extent, number % extent + 1)


def in_memory(obj: object) -> Checkpoint:
    """Whatever `save` takes, as a checkpoint that points into its tensors."""
    return Checkpoint(*native_module.describe(obj))
