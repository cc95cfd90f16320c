"""The parts of a state that take a whole subtree, such as an optimizer or a plain value.

Each reads its subtree before the load has changed anything. It is then applied, and undone if
another part or another rank fails.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Mapping
from typing import Any

from . import _native
from ._checkpoint import Checkpoint
from ._data import Global, Object, make_error
from ._frameworks import Plain, Torch
from ._places import new_like
from ._sharded import is_sharded
from ._state import children, is_torch, leaves

Undo = Callable[[], object]
FillNew = Callable[[dict[str, Any], Checkpoint], None]
"""Loads those tensors of a subtree, which nothing else refers to yet."""


class Taker:
    def __init__(self, name: str, target: Any, keywords: dict[str, Any], fill: FillNew) -> None:
        self._name, self._target, self._fill = name, target, fill
        self._options = _native.LoadOptions(keywords)
        self._value: Any = None
        self.has_read = False

    def __call__(self, subtree: _native.Checkpoint) -> None:
        self._value = self._read(Checkpoint(subtree, None))
        self.has_read = True

    def _read(self, subtree: Checkpoint) -> Any:
        return self._load(subtree, None)

    def _load(self, subtree: Checkpoint, map_location: str | None) -> Any:
        framework = Torch(map_location) if "torch" in sys.modules else Plain()
        value = _native.load(subtree._native, framework, self._options)[0]
        seen, pending = set(), [value]
        while pending:
            if isinstance(one := pending.pop(), Object | Global):
                name = one.class_name if isinstance(one, Object) else one.name
                message = f"{self._name} holds a {name}, which only its own code can make"
                raise make_error("unsupported", f"{message}; exclude it, or use load_state_dict")
            if id(one) not in seen:
                seen.add(id(one))
                pending.extend(inner for _, inner in children(one))
        return value

    def _load_like(self, subtree: Checkpoint, outline: Any, models: dict[str, Any]) -> Any:
        """`outline` with values for its meta tensors. Those in `models` are sharded like them."""
        torch, new = sys.modules["torch"], {}

        def made(value: Any, name: str) -> Any:
            if is_torch(value):
                model = models.get(name)
                if model is None or model.shape != value.shape:
                    new[name] = torch.empty_like(value, device="cpu")
                else:
                    host = model.device_mesh.device_type if is_sharded(model) else "cpu"
                    new[name] = new_like(model, value.dtype, host if model.is_meta else None)
                return new[name]
            if not any(map(is_torch, leaves(value))):
                return value
            inside = {key: made(one, f"{name}.{key}".lstrip(".")) for key, one in children(value)}
            return inside if isinstance(value, Mapping) else type(value)(inside.values())

        filled = made(outline, "")
        if new:
            self._fill(new, subtree)
        return filled

    def apply(self) -> Undo:
        raise NotImplementedError


class ExtraState(Taker):
    def apply(self) -> Undo:
        module, old = self._target, self._target.get_extra_state()
        module.set_extra_state(self._value)
        return lambda: module.set_extra_state(old)


class PlainValue(Taker):
    """Its target is a dict or a list, and the key of the value."""

    def apply(self) -> Undo:
        holder, key = self._target
        old = holder[key]
        kept, new = copy.copy(old), _with_types_of(old, self._value)

        def put(value: Any) -> None:
            holder[key] = value
            # The program may refer to a container by another name too.
            if isinstance(old, dict | list) and type(value) is type(old):
                old.clear()
                (old.update if isinstance(old, dict) else old.extend)(value)
                holder[key] = old

        put(new)
        return lambda: put(kept)


class Stateful(Taker):
    """Anything with `state_dict` and `load_state_dict`."""

    def _read(self, subtree: Checkpoint) -> Any:
        old = self._target.state_dict()
        if sharded := dict(_sharded_in(old, "")):
            value = self._load_like(subtree, self._load(subtree, "meta"), sharded)
        else:
            value = self._load(subtree, None)
        return _with_types_of(old, value)

    def apply(self) -> Undo:
        target, old = self._target, copy.deepcopy(self._target.state_dict())
        try:
            target.load_state_dict(self._value)
        except BaseException:
            target.load_state_dict(old)
            raise
        return lambda: target.load_state_dict(old)


class OptimizerState(Taker):
    """Its target is an optimizer, and the names of its parameters or None."""

    def _read(self, subtree: Checkpoint) -> Any:
        optimizer, names = self._target
        outline = self._load(subtree, "meta")
        if not isinstance(outline, dict) or "param_groups" not in outline:
            raise make_error("mismatch", f"the file's {self._name} is no optimizer's state")
        outline.setdefault("state", {})  # PyTorch's distributed format drops an empty dict.
        keys = self._keys(outline["param_groups"], names)
        parameters = [one for group in optimizer.param_groups for one in group["params"]]
        by_text = {str(key): pair for key, pair in zip(keys, parameters, strict=True)}
        models = {}
        for key, slots in outline["state"].items():
            if (parameter := by_text.get(str(key))) is None:
                message = f"{self._name} has a state for {key}, which is none of its parameters"
                raise make_error("mismatch", message)
            for slot, value in children(slots):
                name = f"state.{key}.{slot}"
                self._expect_fit(name, value, parameter)
                if slot != "step":
                    models[name] = parameter
        value = self._load_like(subtree, outline, models)
        spelled = {str(key): key for key in keys}
        value["state"] = {spelled[str(key)]: slots for key, slots in value["state"].items()}
        return value

    def _keys(self, groups: list[dict[str, Any]], names: list[str] | None) -> list[Any]:
        """The file's key for each parameter. It puts `groups` into the optimizer's order."""
        own = self._target[0].param_groups
        sizes = [[len(group["params"]) for group in side] for side in (groups, own)]
        if sizes[0] != sizes[1]:
            message = f"{self._name} has groups of {sizes[1]} parameters, and the file {sizes[0]}"
            raise make_error("mismatch", f"{message}; is it for the same model?")
        if lacking := {"betas", "momentum"} & own[0].keys() - groups[0].keys():
            message = f"the file's {self._name} has no {min(lacking)}; it is another optimizer's"
            raise make_error("mismatch", message)
        keys = [key for group in groups for key in group["params"]]
        if names is None or not all(isinstance(key, str) for key in keys):
            return keys
        left = iter(names)
        for group in groups:
            wanted = [next(left) for _ in group["params"]]
            if absent := set(wanted) - set(group["params"]):
                message = f"the file's {self._name} lacks {min(absent)} in that group"
                raise make_error("mismatch", message)
            group["params"] = wanted
        return names

    def _expect_fit(self, name: str, value: Any, parameter: Any) -> None:
        if not is_torch(value) or value.shape == parameter.shape:
            return
        # Factored and quantized slots have other shapes, but Adam's and SGD's never do.
        is_whole = name.endswith((".exp_avg", ".momentum_buffer")) and value.is_floating_point()
        if is_whole and _is_pytorchs(self._target[0]):
            shapes = f"is {list(value.shape)}, and its parameter {list(parameter.shape)}"
            raise make_error("mismatch", f"{self._name}.{name} {shapes}")
        if is_sharded(parameter) and value.numel() > 1:
            message = f"{self._name}.{name} has not the shape of its parameter, which is sharded"
            raise make_error("unsupported", f"{message}; exclude it, and use load_state_dict")

    def apply(self) -> Undo:
        optimizer, value = self._target[0], self._value
        old = {"state": optimizer.state, "param_groups": optimizer.param_groups}

        def undo() -> None:
            optimizer.state, optimizer.param_groups = old["state"], old["param_groups"]

        try:
            optimizer.load_state_dict(value)
        except BaseException:
            undo()
            raise
        if not _is_pytorchs(optimizer):
            self._keep_dtypes()
        return undo

    def _keep_dtypes(self) -> None:
        """`load_state_dict` rounds each slot to its parameter's dtype, master weights too."""
        optimizer, value = self._target[0], self._value
        for saved, group in zip(value["param_groups"], optimizer.param_groups, strict=True):
            for key, parameter in zip(saved["params"], group["params"], strict=True):
                own = optimizer.state.get(parameter, {})
                for slot, tensor in children(value["state"].get(key)):
                    if is_torch(tensor) and is_torch(own.get(slot)):
                        own[slot] = tensor.to(own[slot].device)


def _is_pytorchs(optimizer: Any) -> bool:
    return type(optimizer).__module__.startswith("torch.optim.")


def _sharded_in(value: Any, name: str) -> list[tuple[str, Any]]:
    if is_sharded(value):
        return [(name, value)]
    below = [_sharded_in(one, f"{name}.{key}".lstrip(".")) for key, one in children(value)]
    return [pair for pairs in below for pair in pairs]


def _with_types_of(old: Any, new: Any) -> Any:
    """A distributed checkpoint has plain dicts with text keys, whatever the program had."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(_with_types_of, old, new))
    if not isinstance(old, dict) or not isinstance(new, dict):
        return new
    has_numbers = bool(old) and all(type(key) is int for key in old)
    typed = copy.copy(old)
    typed.clear()
    for key, value in new.items():
        is_number = has_numbers and isinstance(key, str) and key.removeprefix("-").isdecimal()
        own = int(key) if is_number else key
        typed[own] = _with_types_of(old.get(own), value)
    return typed
