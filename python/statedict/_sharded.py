"""Which part of a DTensor this rank has."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

Part = tuple[list[int], list[int]]  # The whole shape, and where the part starts in it.


def is_sharded(value: object) -> bool:
    kind = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)
    return kind is not None and isinstance(value, kind)


def own_part(tensor: Any, error: Callable[[str], Exception]) -> tuple[Any, Part | None]:
    """This rank's values, and their place unless they are all. `error` continues "NAME is"."""
    if not is_sharded(tensor):
        return tensor, None
    from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

    _expect_box(tensor, error)
    with sys.modules["torch"].no_grad():
        own = tensor.to_local()
    whole, mesh = list(tensor.shape), tensor.device_mesh
    if mesh.get_coordinate() is None:
        if not whole:
            raise error("a scalar DTensor whose mesh lacks this rank")
        return own.new_empty([0] * len(whole)), (whole, [0] * len(whole))
    shape, origin = compute_local_shape_and_global_offset(tensor.shape, mesh, tensor.placements)
    if own.numel() == 0 and math.prod(shape) == 0:
        return own.new_empty(shape), (whole, [0] * len(whole))
    if tuple(own.shape) != tuple(shape):
        raise error(f"a DTensor whose part is {list(own.shape)}, but {list(shape)} by its mesh")
    return own, None if list(shape) == whole else (whole, list(origin))


def _expect_box(tensor: Any, error: Callable[[str], Exception]) -> None:
    cuts: dict[int, int] = {}  # Into how many parts the mesh's later axes cut each axis.
    for index, placement in reversed(list(enumerate(tensor.placements))):
        if placement.is_replicate():
            continue
        if type(placement).__name__ not in ("Shard", "_StridedShard"):
            raise error(f"a DTensor placed as {placement}; redistribute it to Shard or Replicate")
        axis, ranks = placement.dim % tensor.ndim, tensor.device_mesh.size(index)
        if ranks > 1 and getattr(placement, "split_factor", 1) not in (1, cuts.get(axis, 1)):
            raise error("a DTensor whose part is scattered; redistribute it to Shard")
        cuts[axis] = cuts.get(axis, 1) * ranks
