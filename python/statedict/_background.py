"""Saving on another thread."""

from __future__ import annotations

import collections
import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any

from . import _native
from ._checkpoint import Checkpoint
from ._files import expect_no_slip, one_of, save_options, warn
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


class Saving(Future[list[Any]]):
    """A future whose error fails the program, unless somebody has asked for it.

    Later saves to `path` wait for `save`, which gives the files and the warnings.
    """

    def __init__(self, path: str, save: Callable[[], tuple[list[Any], Any]]) -> None:
        super().__init__()
        self._work = [save]
        self.is_seen = False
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
        files, said = self._work.pop()()  # Its snapshot is freed before the future is done.
        warn(*said)
        return files

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        self._native.acknowledge()
        self.is_seen = True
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
    expect_no_slip(obj, os.fsdecode(given) if isinstance(given, os.PathLike) else given, options)
    target, native = anchored(given), save_options(options)
    if len(_background.recent) == 2:
        wait([_background.recent[0]])
    saved, own = for_saving(obj, target)
    frozen = Checkpoint(_native.snapshot(saved), None)
    return Saving(target, lambda: _native.save(frozen, target, None, native, own))


def anchored(path: str | os.PathLike[str]) -> str:
    """A path that stays the same if the working directory changes."""
    text = os.fsdecode(path)
    return text if "://" in text else os.path.join(os.getcwd(), text)
