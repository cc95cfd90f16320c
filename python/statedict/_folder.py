"""The folder of a run's checkpoints."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any, Literal, NoReturn, SupportsFloat

from . import _native
from ._background import Saving, anchored
from ._checkpoint import Checkpoint
from ._data import make_error
from ._files import save_options, warn
from ._in_place import Filling
from ._keywords import LoadIntoKeywords, SaveKeywords
from ._options import checked
from ._ranks import Ranks
from ._state import for_ranks

if TYPE_CHECKING:
    from typing_extensions import Unpack


class CheckpointFolder:
    """The checkpoints of one run, in a folder or at an s3:// URL.

    It keeps the last `keep` steps, or all for 0. It also keeps the multiples of `keep_every`, the
    step with the best of a metric, and the last step that is finite. With a `group` of
    `torch.distributed`, every rank calls `save`, `save_async` and `restore`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        keep: int = 3,
        *,
        keep_every: int | None = None,
        keep_best: tuple[str, Literal["min", "max"]] | None = None,
        group: Any = None,
    ) -> None:
        if keep_best is not None and tuple(keep_best[1:]) not in (("min",), ("max",)):
            raise make_error("invalid_argument", 'keep_best is a pair such as ("loss", "min")')
        metric, best = keep_best or ("", "min")
        self._path = anchored(path)
        self._ranks = None if group is None else Ranks(group)
        self._saving: Saving | None = None
        self._native = _native.CheckpointFolder(
            self._path, keep, keep_every or 0, metric, best == "max", self._ranks
        )

    def save(
        self,
        step: int,
        obj: object,
        *,
        metrics: Mapping[str, SupportsFloat] | None = None,
        **options: Unpack[SaveKeywords],
    ) -> list[Any]:
        """Saves durably, and then removes the earlier steps that it wrote and need not keep.

        A step below the latest is a rollback, after which the later ones are passed over. It
        refuses to replace a checkpoint of another's.
        """
        files, said = self._saver(step, metrics, options)(lambda: self._state_of(obj))
        warn(*said)
        return list(files)

    def save_async(
        self,
        step: int,
        obj: object,
        *,
        metrics: Mapping[str, SupportsFloat] | None = None,
        **options: Unpack[SaveKeywords],
    ) -> Future[list[Any]]:
        """Waits for the last save, takes a snapshot, and saves that on another thread.

        The future gives the files or the error. The next save raises one that nobody asked for.
        """
        save = self._saver(step, metrics, options)
        try:
            frozen = Checkpoint(_native.snapshot(self._state_of(obj)), None)
        except Exception as error:
            # The other ranks must hear of it, or they would wait. The save raises it here too.
            save(functools.partial(_raise, error))
            raise
        self._saving = Saving(self._path, lambda: save(lambda: frozen))
        return self._saving

    def _saver(
        self, step: int, metrics: Mapping[str, SupportsFloat] | None, options: Mapping[str, Any]
    ) -> Callable[[Callable[[], object]], Any]:
        if operator.index(step) < 0:
            raise ValueError(f"a step cannot be {step}")
        native, measured = save_options(options), dict(metrics or {})
        numbers = {name: float(_detached(value)) for name, value in measured.items()}
        self._connect()
        return lambda make: self._native.save(operator.index(step), make, native, numbers)

    def _connect(self) -> None:
        if self._ranks is not None:
            self._ranks.connected()
        if self._saving is not None:
            wait([self._saving])

    def _state_of(self, obj: object) -> object:
        last, self._saving = self._saving, None
        if last is not None and not last.is_seen and not last.cancelled():
            last.result()
        return obj if self._ranks is None else for_ranks(obj)

    def restore(
        self, state: object, *, map_location: object = None, **options: Unpack[LoadIntoKeywords]
    ) -> int | None:
        """Fills `state` from the last intact step, as `load_into` does, and gives that step.

        It gives None for a new run. It warns of each damaged step that it passes over, and raises
        if none is intact. After an error, no rank's state has changed.
        """
        keywords = checked(options, LoadIntoKeywords)
        filling, opening = Filling(state, keywords, map_location), _native.OpenOptions(keywords)
        self._connect()
        step = filling.run(
            lambda: _native.restore(self._native, filling.prepare, filling.options, opening)
        )
        warn(*filling.warnings)
        return step

    def steps(self) -> list[int]:
        """The steps that were saved whole and not rolled back, the oldest first."""
        return self._native.steps()

    def open(self, step: int) -> Checkpoint:
        """One step, as this rank saved it. It reads no tensor."""
        return Checkpoint(self._native.open(step), None)

    def latest(self) -> tuple[int, Checkpoint] | None:
        """The last step saved whose every byte verifies, or None for a new run.

        It warns of each damaged one that it passes over, and raises if none is intact.
        """
        found, notes = self._native.latest()
        warn([], notes)
        return (found[0], Checkpoint(found[1], None)) if found else None


def _detached(value: Any) -> Any:
    return value.detach() if hasattr(value, "detach") else value


def _raise(error: Exception) -> NoReturn:
    raise error
