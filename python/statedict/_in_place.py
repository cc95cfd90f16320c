"""load_into, which writes to the memory that a model has."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, MutableMapping
from typing import TYPE_CHECKING, Any, TypeVar

from . import _native, _state
from ._checkpoint import Checkpoint
from ._data import LoadReport, make_error
from ._files import Source, opened, warn
from ._keywords import LoadIntoKeywords
from ._models import for_loading
from ._options import checked
from ._places import Materialized, Place
from ._ranks import ranks_of
from ._statefuls import ExtraState, OptimizerState, PlainValue, Stateful, Taker, Undo

if TYPE_CHECKING:
    from typing_extensions import Unpack

_T = TypeVar("_T")


def load_into(
    module: Any,
    source: Source | Checkpoint,
    *,
    group: Any = None,
    map_location: object = None,
    **options: Unpack[LoadIntoKeywords],
) -> LoadReport:
    """Fills a module, an optimizer or a dict of a run's state in place: all of it, or none.

    It finds the model within a training checkpoint, as C++'s `load` does, and takes that one's
    options. A transformers model gets the weights as `from_pretrained` converts them, and a PEFT
    model takes an adapter's folder. Of a DTensor it reads this rank's part. With a `group`, every
    rank calls it, and none changes unless all do. Meta tensors get memory on `map_location`.
    """
    if isinstance(module, str | os.PathLike):
        raise TypeError("load_into takes the model first, and then the file")
    keywords = checked(options, LoadIntoKeywords)
    filling, files = Filling(module, keywords, map_location), []

    def open_source() -> _native.Checkpoint:
        files.append(opened(source, keywords))  # It keeps a source in memory alive.
        return files[0]._native

    ranks = None if group is None else ranks_of(group)
    filling.run(lambda: _native.load_into(open_source, filling.prepare, filling.options, ranks))
    warn(*filling.warnings)
    return filling.report


class Filling:
    """One load into a program's objects. The native module reads `fields` and `config`."""

    report: LoadReport

    def __init__(self, state: Any, keywords: dict[str, Any], map_location: object = None) -> None:
        self._state, self._keywords, self._map_location = state, keywords, map_location
        self._undos: list[Undo] = []
        self._metas: dict[int, Materialized] = {}
        self._meta_names: dict[str, Materialized] = {}
        self._has_begun = False
        self._file: Checkpoint | None = None
        self.options = _native.LoadOptions(keywords)
        self.fields: dict[str, Place | Taker] = {}
        self.config = ""
        self.result: Any = None
        self.warnings: tuple[list[str], list[str]] = ([], [])

    def run(self, load: Callable[[], _T]) -> _T:
        """`load` calls `prepare` for each file that it tries, and sets `result` if one loads."""
        try:
            returned = load()
            if self.result is not None:
                self._finish()
        except BaseException:
            self._undo()
            raise
        return returned

    def prepare(self, file: _native.Checkpoint | None) -> Filling:
        self._undo()
        self._file = None if file is None else Checkpoint(file, None)
        state, self.config = for_loading(self._state, self._file)
        self.fields, self._metas, self._meta_names, self.result = {}, {}, {}, None
        copies: dict[object, Any] = {}
        for name, part in self._parts(state, "", None):
            if _state.is_torch(part) and part.is_meta:
                if id(part) not in self._metas:
                    self._metas[id(part)] = Materialized(part, self._map_location)
                self._meta_names[name] = self._metas[id(part)]
            own = self._meta_names[name].real if name in self._meta_names else part
            self.fields[name] = own if isinstance(own, Taker) else Place(name, own, copies)
        return self

    def begin(self) -> None:
        """Makes the changes that may fail, before any tensor is written."""
        self._has_begun = True
        for meta in self._metas.values():
            meta.swap_in(True)
        for field in self.fields.values():
            if isinstance(field, Taker) and field.has_read and not isinstance(field, ExtraState):
                self._undos.append(field.apply())

    def _undo(self) -> None:
        while self._undos:
            self._undos.pop()()
        for meta in self._metas.values():
            meta.swap_in(False)
        self._has_begun = False

    def _finish(self) -> None:
        if not self._has_begun:
            self.begin()
        self._undos.clear()
        members, self.warnings = self.result
        self.report = LoadReport(*members)
        filled = {id(self._meta_names.get(name)) for name in self.report.applied}
        for meta in self._metas.values():
            meta.swap_in(id(meta) in filled)
        self._metas = {}
        applied = [self.fields[name] for name in self.report.applied]
        for field in applied:
            if isinstance(field, Place):
                field.written()
        for field in applied:
            if isinstance(field, ExtraState):  # Its module may look at the new weights.
                field.apply()

    def _taker(self, kind: type[Taker], name: str, target: object) -> tuple[str, Taker]:
        keywords = {key: self._keywords.get(key) for key in ("verify_checksums", "threads")}

        def fill_new(tensors: dict[str, Any], subtree: Checkpoint) -> None:
            own = {"top_level_key": "", "allow_unused": True, "all_or_nothing": False}
            new = Filling(tensors, keywords | own)
            new.run(
                lambda: _native.load_into(lambda: subtree._native, new.prepare, new.options, None)
            )

        return name, kind(name or "the state", target, keywords, fill_new)

    def _parts(self, value: Any, name: str, slot: Any) -> Iterator[tuple[str, Any]]:
        """`slot` is the dict or list that holds `value`, and its key there."""
        if _is_tensor(value):
            yield name, value
        elif _state.is_module(value):
            # A file may have a wrapper's name in front of a model's, but never needs it.
            yield from self._module_parts(_state.unwrapped(value) if name else value, name)
        elif _state.is_optimizer(value):
            yield self._taker(OptimizerState, name, (value, _state.names_in(value, self._state)))
        elif _state.has_state(value) and hasattr(value, "load_state_dict"):
            # What has no state, such as a disabled GradScaler, may have left nothing in the file.
            if value.state_dict() != {} or self._is_stored(name):
                yield self._taker(Stateful, name, value)
        elif any(_is_tensor(one) or _state.has_state(one) for one in _state.leaves(value)) or (
            not name and isinstance(value, dict | list | tuple)
        ):
            for key, inner in _state.children(value):
                yield from self._parts(inner, _joined(name, key), (value, key))
        elif slot and isinstance(slot[0], MutableMapping | list):
            is_empty = isinstance(value, dict | list | tuple) and not value
            if not is_empty or self._is_stored(name):
                yield self._taker(PlainValue, name, slot)
        else:
            kind = type(value).__name__
            raise TypeError(f"{name or 'the model'} is a {kind}, and no module or tensor")

    def _is_stored(self, name: str) -> bool:
        return self._file is not None and name in self._file

    def _module_parts(self, module: Any, name: str) -> Iterator[tuple[str, Any]]:
        listed = module.state_dict(keep_vars=True)  # FSDP puts its shards back here.
        own = {id(tensor) for tensor in (*module.parameters(), *module.buffers())}
        for key, tensor in listed.items():
            whole = _joined(name, key)
            if id(tensor) in own:
                yield whole, tensor
            elif key.rpartition(".")[2] == "_extra_state":
                owner = module.get_submodule(key.rpartition(".")[0])
                if (
                    type(owner).set_extra_state
                    is not sys.modules["torch"].nn.Module.set_extra_state
                ):
                    yield self._taker(ExtraState, whole, owner)
            else:
                message = f"{whole} is made by state_dict(), so it has no place to be written"
                raise make_error("unsupported", f"{message}; use load_state_dict")
        stored = set(map(id, listed.values()))
        for key, buffer in () if self._keywords.get("allow_partial") else module.named_buffers():
            if buffer.is_meta and id(buffer) not in stored:
                message = f"{_joined(name, key)} is on the meta device, and no checkpoint holds it"
                raise make_error("unsupported", f"{message}; make that buffer on a real device")


def _is_tensor(value: object) -> bool:
    is_array = hasattr(value, "__array_interface__") and hasattr(value, "__setitem__")
    return is_array or _state.is_torch(value)


def _joined(name: str, key: object) -> str:
    return f"{name}.{key}" if name else str(key)
