"""Lightning's checkpoints, written atomically and with checksums, on a disk or at an s3:// URL.

Hyperparameters are stored as plain data, with a list of the types that they had.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import enum
import functools
import importlib
import os
import pathlib
import sys
import types
import warnings
from typing import Any

from . import _native
from ._data import NoteWarning
from ._files import load, save
from ._state import children

__all__ = ["CheckpointIO", "load_from_checkpoint"]

# It is published under two names, whose classes do not know each other.
_PACKAGE = "pytorch_lightning" if "pytorch_lightning" in sys.modules else "lightning.pytorch"
_Plugin: Any = importlib.import_module(f"{_PACKAGE}.plugins").CheckpointIO
_HYPERPARAMETERS = ("hyper_parameters", "datamodule_hyper_parameters")
_TYPES = "statedict_types"


class CheckpointIO(_Plugin):
    """Give it to `Trainer(plugins=[...])`."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        """Saves atomically, to a path or an s3:// URL."""
        if storage_options is not None:
            raise TypeError("statedict takes a bucket's settings from the environment")
        plain: dict[str, Any] = {_TYPES: []}
        for key in _HYPERPARAMETERS:
            if key in checkpoint:
                plain[key] = _plain(checkpoint[key], [key], plain[_TYPES])
        for key in ("hparams_type", "datamodule_hparams_type"):
            if isinstance(checkpoint.get(key), type):
                plain[key] = checkpoint[key].__name__
        if "://" not in str(path):
            pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
        save(checkpoint | plain, path, format="pytorch")

    def load_checkpoint(
        self, path: Any, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        """Loads it, and gives the hyperparameters their types again."""
        checkpoint: dict[str, Any] = load(path, map_location=map_location)
        for (*parents, key), kind, detail in checkpoint.pop(_TYPES, []):
            holder = functools.reduce(lambda value, step: value[step], parents, checkpoint)
            holder[key] = _typed(holder[key], kind, detail)
        return checkpoint

    def remove_checkpoint(self, path: Any) -> None:
        """Removes the file, if it is there."""
        with contextlib.suppress(FileNotFoundError):
            (_native.remove if "://" in str(path) else os.remove)(path)


def load_from_checkpoint(
    cls: Any, path: Any, map_location: Any = None, strict: bool | None = None, **overrides: Any
) -> Any:
    """`cls.load_from_checkpoint`, which asks no plugin, with the hyperparameters' own types."""
    checkpoint = CheckpointIO().load_checkpoint(path, map_location)
    given = checkpoint.setdefault(cls.CHECKPOINT_HYPER_PARAMS_KEY, {})
    given.update(overrides)
    if cls.CHECKPOINT_HYPER_PARAMS_TYPE in checkpoint:
        checkpoint[cls.CHECKPOINT_HYPER_PARAMS_TYPE] = type(given)
    saving = importlib.import_module(f"{_PACKAGE}.core.saving")
    made = saving._load_state(cls, checkpoint, strict=strict, **overrides)
    return made.to(map_location) if isinstance(map_location, str) else made


def _plain(value: Any, path: list[Any], kinds: list[Any]) -> Any:
    """Adds to `kinds` the path, kind and detail of each value that changes, inner ones first."""

    def inside(items: Any) -> dict[Any, Any]:
        return {key: _plain(one, [*path, key], kinds) for key, one in items}

    name, omegaconf = (
        [type(value).__module__, type(value).__qualname__],
        sys.modules.get("omegaconf"),
    )
    made: Any
    detail: Any = name
    if omegaconf and omegaconf.OmegaConf.is_config(value):
        # Resolving it could write a secret from the environment, so its root goes along.
        text, root = omegaconf.OmegaConf.to_container, value._get_root()
        made, kind = text(value, enum_to_str=True), "config"
        detail = (
            None if root is value else [text(root, enum_to_str=True), value._get_full_key(None)]
        )
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        made = inside((one.name, getattr(value, one.name)) for one in dataclasses.fields(value))
        kind = "object"
    elif isinstance(value, argparse.Namespace | types.SimpleNamespace):
        made, kind = inside(vars(value).items()), "object"
    elif isinstance(value, enum.Enum):
        made, kind = value.name, "object"
    elif type(value) is tuple:
        before, made, kind = len(kinds), list(inside(children(value)).values()), "tuple"
        if len(kinds) == before:
            return value
    elif type(value) is list:
        return list(inside(children(value)).values())
    else:
        is_dict = type(value) is dict or name[1] == "AttributeDict"
        return inside(children(value)) if is_dict else value
    kinds.append((path, kind, detail))
    return made


def _typed(value: Any, kind: str, detail: Any) -> Any:
    """It imports no class that a file names, and calls no constructor."""
    if kind == "tuple":
        return tuple(value)
    if kind == "config":
        omegaconf = importlib.import_module("omegaconf").OmegaConf
        root = omegaconf.create(value if detail is None else detail[0])
        return root if detail is None else omegaconf.select(root, detail[1])
    found: Any = sys.modules.get(detail[0])
    for part in detail[1].split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if isinstance(found, enum.EnumMeta):
        return found[value]
    is_namespace = found in (argparse.Namespace, types.SimpleNamespace)
    if isinstance(found, type) and (is_namespace or dataclasses.is_dataclass(found)):
        maker: Any = found if is_namespace else object
        made = maker.__new__(found)
        for key, item in value.items():
            object.__setattr__(made, key, item)
        return made
    note = f"the class {'.'.join(detail)} is not imported, so its hyperparameter is plain data"
    warnings.warn(note, NoteWarning, stacklevel=2)
    return value
