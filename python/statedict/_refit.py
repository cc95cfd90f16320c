"""New weights in an ONNX model that is built already."""

from __future__ import annotations

import json
import os

from . import _native, transform
from ._data import Strings, as_strings
from ._files import as_checkpoint, warn
from ._recipe import Recipe, transformed


def refit(
    graph: str | os.PathLike[str],
    old: object,
    new: object,
    out: str | os.PathLike[str],
    *,
    keep: Strings = (),
    exclude: Strings = (),
) -> Recipe:
    """Saves `graph`, which was exported from the weights `old`, with the weights `new`.

    Each is a file, a checkpoint or a module. It raises `Error` unless the result is surely right.
    `keep` names the graph's constants that are not made from weights, and `exclude` has patterns
    of the weights that it does not use. The recipe makes the graph's tensors of such weights.
    """
    sides = [as_checkpoint(side, {}) for side in (old, new)]
    if patterns := as_strings(exclude):
        sides = [transformed(side, transform.exclude(patterns)) for side in sides]
    weights = sides[0]._native, sides[1]._native
    recipe, notes = _native.refit(os.fsdecode(graph), *weights, os.fsdecode(out), as_strings(keep))
    warn([], sides[0].notes + sides[1].notes + notes)
    return Recipe(json.loads(recipe))
