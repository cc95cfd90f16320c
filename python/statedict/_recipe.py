"""Steps as JSON, and a checkpoint that steps have changed."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from . import _native
from ._checkpoint import Checkpoint
from ._files import Source, open
from ._frameworks import installed_framework
from ._options import _rules
from .transform import Transform, _plain


class Recipe:
    """A list of steps, from a JSON file or the same as a dict: `{"steps": [{"step": ...}]}`.

    Raises `Error` for an unknown step or parameter, with its place and the nearest name.
    """

    def __init__(self, source: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        if isinstance(source, Mapping):
            self._native = _native.Recipe(_native.snapshot(_plain(dict(source))))
        else:
            self._native = _native.Recipe(_native.read_json(os.fsdecode(source)))

    @property
    def transforms(self) -> list[Transform]:
        """Its steps, for the keyword `transforms`."""
        return [Transform(rule) for rule in self._native.transforms()]

    def reversed(self) -> Recipe:
        """Undoes these steps, last first. Raises `Error` if one cannot be undone."""
        recipe = Recipe.__new__(Recipe)
        recipe._native = self._native.reversed()
        return recipe


def transformed(
    source: Source | Checkpoint, transforms: Transform | Iterable[Transform]
) -> Checkpoint:
    """What the steps make of `source`, in order, with its config and files kept true.

    Like any checkpoint it is unread, except that `apply` and `combine` run now.
    """
    opened = source if isinstance(source, Checkpoint) else open(source)
    steps = [transforms] if isinstance(transforms, Transform) else list(transforms)
    rules = _rules(steps, installed_framework)
    return Checkpoint(_native.transformed(opened._native, rules), (opened, steps))
