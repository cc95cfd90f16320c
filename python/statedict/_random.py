"""The state of the random number generators, as a part of a run's state."""

from __future__ import annotations

import random
import sys
import warnings
from typing import Any

from ._data import NoteWarning


class RandomState:
    """Stands for the generators of Python, NumPy, PyTorch and the current accelerator.

    Each rank gets back its own. One that did not exist at the save keeps those that it has.
    """

    def state_dict(self) -> dict[str, Any]:
        """All of it is tensors, so that any format and any loader can hold it."""
        import torch

        def numbers(values: Any, dtype: Any = torch.int64) -> Any:
            return torch.tensor(values, dtype=dtype, device="cpu")

        _, words, gauss = random.getstate()
        state = {
            "rank": numbers(_rank()),
            "torch": torch.get_rng_state(),
            "python": numbers(words),
            "python_gauss": numbers([gauss is not None, gauss or 0], torch.float64),
        }
        if numpy := sys.modules.get("numpy"):
            _, keys, position, *spare = numpy.random.get_state()
            state["numpy"] = numbers([*keys.tolist(), position])
            state["numpy_gauss"] = numbers(spare, torch.float64)
        return state | {name: kind.get_rng_state() for name, kind in _accelerators().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Sets the generators to a state that `state_dict` gave."""
        import torch

        if int(state["rank"]) != _rank():
            note = f"the file has no random state of rank {_rank()}, which keeps the one it has"
            warnings.warn(note, NoteWarning, stacklevel=2)
            return
        torch.set_rng_state(state["torch"])
        has_gauss, gauss = state["python_gauss"].tolist()
        random.setstate((3, tuple(state["python"].tolist()), gauss if has_gauss else None))
        if "numpy" in state and (numpy := sys.modules.get("numpy")):
            *keys, position = state["numpy"].tolist()
            has_gauss, gauss = state["numpy_gauss"].tolist()
            numpy.random.set_state(("MT19937", keys, position, int(has_gauss), gauss))
        for name, kind in _accelerators().items():
            if name in state:
                kind.set_rng_state(state[name])


def _rank() -> int:
    dist = sys.modules["torch"].distributed
    return int(dist.get_rank()) if dist.is_available() and dist.is_initialized() else 0


def _accelerators() -> dict[str, Any]:
    kinds = {name: getattr(sys.modules["torch"], name, None) for name in ("cuda", "xpu", "mps")}
    return {name: kind for name, kind in kinds.items() if kind and kind.is_available()}
