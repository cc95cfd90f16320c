"""Saving in the background, and the folder of a run's checkpoints."""

from __future__ import annotations

import collections
import logging
import os
import threading
import warnings
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any

from . import _native
from ._checkpoint import Checkpoint
from ._data import NoteWarning
from ._files import one_of, save, save_options, warn
from ._keywords import SaveKeywords
from ._models import for_saving

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Background:
    """One thread, so saves end in the order of their calls. The interpreter waits for it."""

    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(1, "statedict")
        self.lock = threading.Lock()  # Keeps the executor's queue in the native module's order.
        self.recent: collections.deque[Future[None]] = collections.deque(maxlen=2)


_background = _Background()
if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_background.__init__)  # type: ignore[misc]


class _Saving(Future[list[Any]]):
    """A future whose error fails the program, unless somebody has asked for it."""

    def __init__(self, obj: object, path: str, options: _native.SaveOptions) -> None:
        super().__init__()
        saved, own = for_saving(obj, path)
        self._work = [(_native.snapshot(saved), path, options, own)]
        with _background.lock:
            self._native = _native.BackgroundSave(path)
            try:
                _background.recent.append(_background.executor.submit(self._run))
            except BaseException:
                self._native.end()
                raise

    def _run(self) -> None:
        try:
            if self.set_running_or_notify_cancel():
                self._native.begin()
                self.set_result(self._save())
        except BaseException as error:
            logging.getLogger("statedict").error("a save in the background failed: %s", error)
            self._native.fail(ascii(error))
            self.set_exception(error)
        finally:
            self._work.clear()
            self._native.end()

    def _save(self) -> list[Any]:
        frozen, path, options, own = self._work.pop()  # It is freed before the future is done.
        files, said = _native.save(Checkpoint(frozen, None), path, None, options, own)
        warn(*said)
        return files

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        self._native.acknowledge()
        return error

    def result(self, timeout: float | None = None) -> list[Any]:
        self.exception(timeout)
        return super().result()


def save_async(
    obj: object,
    path: str | os.PathLike[str] | None = None,
    *,
    f: str | os.PathLike[str] | None = None,
    pickle_protocol: int | None = None,
    _use_new_zipfile_serialization: bool | None = None,
    **options: Unpack[SaveKeywords],
) -> Future[list[Any]]:
    """Takes a snapshot, and saves it on another thread with the options of `save`.

    `obj` may change as soon as this returns. The future gives the files, or the error, which is
    logged too. If nobody asks the future for its error, the program exits with status 1. A third
    save waits for the first, so that snapshots do not pile up.
    """
    given = one_of("path", path, f)
    if not isinstance(given, os.PathLike) and hasattr(given, "write"):
        raise TypeError(
            "save_async takes a path, since a file object may be closed before the save ends; "
            "give the file object to save"
        )
    target, native = os.fsdecode(given), save_options(options)
    if "://" not in target:
        target = os.path.join(os.getcwd(), target)  # The working directory may change meanwhile.
    if len(_background.recent) == 2:
        wait([_background.recent[0]])
    return _Saving(obj, target, native)


class CheckpointFolder:
    """The checkpoints of one run, as `step-000000100.pt` in a folder or at an s3:// URL.

    A `keep` of 0 keeps them all.
    """

    def __init__(self, path: str | os.PathLike[str], keep: int = 3) -> None:
        self._native = _native.CheckpointFolder(os.fspath(path), keep)

    def save(self, step: int, obj: object, **options: Unpack[SaveKeywords]) -> list[Any]:
        """Saves durably, and then removes the earlier steps beyond `keep` that it wrote.

        A step below the latest is a rollback: `latest` then passes over the later ones. It refuses
        to replace a checkpoint of another's.
        """
        if step < 0:
            raise ValueError(f"a step cannot be {step}")
        target: Any = (self._native, int(step))
        return save(obj, target, **options)

    def latest(self) -> tuple[int, Checkpoint] | None:
        """The last step saved whose file verifies, or None for a new run.

        It warns of each damaged one that it passes over, and raises if none is intact.
        """
        found, notes = self._native.latest()
        for note in notes:
            warnings.warn(note, NoteWarning, stacklevel=2)
        return (found[0], Checkpoint(found[1], None)) if found else None
