"""Saving in the background, and the folder of a run's checkpoints."""

from __future__ import annotations

import collections
import logging
import os
import warnings
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from . import _native
from ._checkpoint import Checkpoint
from ._data import NoteWarning
from ._files import one_of, save


class _Background:
    """One thread, so saves end in the order of their calls. The interpreter waits for it."""

    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(1, "statedict")
        self.recent: collections.deque[Future[list[Any]]] = collections.deque(maxlen=2)


_background = _Background()
os.register_at_fork(after_in_child=_background.__init__)  # type: ignore[misc]


def _report(future: Future[list[Any]]) -> None:
    if not future.cancelled() and (error := future.exception()):
        logging.getLogger("statedict").error("a save in the background failed: %s", error)


def save_async(
    obj: object, path: str | os.PathLike[str] | None = None, **options: Any
) -> Future[list[Any]]:
    """Takes a snapshot, and saves it on another thread with the options of `save`.

    `obj` may change as soon as this returns. The future gives the files, or the error, which is
    logged too. A third save waits for the first, so that snapshots do not pile up.
    """
    path = one_of("path", path, options.pop("f", None))
    if not isinstance(path, os.PathLike) and hasattr(path, "write"):
        raise TypeError(
            "save_async takes a path, since a file object may be closed before the save ends; "
            "give the file object to save"
        )
    if len(_background.recent) == 2:
        wait([_background.recent[0]])
    if isinstance(path, str | os.PathLike) and "://" not in str(path):
        path = os.path.join(os.getcwd(), path)  # The working directory may change meanwhile.
    frozen = [Checkpoint(_native.snapshot(obj), None)]
    # Popping it frees the snapshot before the future is done.
    future = _background.executor.submit(lambda: save(frozen.pop(), path, **options))
    future.add_done_callback(_report)
    _background.recent.append(future)
    return future


class CheckpointFolder:
    """The checkpoints of one run, as `step-000000100.pt`. A `keep` of 0 keeps them all."""

    def __init__(self, path: str | os.PathLike[str], keep: int = 3) -> None:
        self._native = _native.CheckpointFolder(os.fspath(path), keep)

    def save(self, step: int, obj: object, **options: Any) -> list[Any]:
        """Saves durably, and then removes the earlier steps beyond `keep` that it wrote.

        It warns if the folder has later steps, and refuses to replace a checkpoint of another's.
        """
        if step < 0:
            raise ValueError(f"a step cannot be {step}")
        target: Any = (self._native, int(step))
        return save(obj, target, **options)

    def latest(self) -> tuple[int, Checkpoint] | None:
        """The newest step whose file verifies. It warns of each that it passes over."""
        found, notes = self._native.latest()
        for note in notes:
            warnings.warn(note, NoteWarning, stacklevel=2)
        return (found[0], Checkpoint(found[1], None)) if found else None
