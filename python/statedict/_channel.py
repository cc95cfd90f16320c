"""Sends a learner's newest weights to the threads, processes and machines that use them."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, overload

from . import _native
from ._checkpoint import Checkpoint
from ._files import expect_no_opening, load, warn
from ._frameworks import Framework
from ._in_place import Filling
from ._keywords import LoadIntoKeywords, OpenKeywords, SharedKeywords
from ._options import checked
from ._ranks import ranks_of
from ._state import gathered

if TYPE_CHECKING:
    from typing_extensions import Unpack

_LONGEST_SLEEP = 0.1  # Python handles Ctrl-C only between two sleeps.


class Subscriber:
    """One reader's place in a channel. One thread uses it at a time."""

    def __init__(self, native: _native.Subscriber) -> None:
        self._native = native

    @overload
    def update(
        self, framework: Framework = "torch", *, timeout: float = 0
    ) -> tuple[int, Any] | None: ...
    @overload
    def update(
        self, *, into: object, timeout: float = 0, **options: Unpack[LoadIntoKeywords]
    ) -> int | None: ...
    def update(
        self,
        framework: Framework = "torch",
        *,
        into: object = None,
        timeout: float = 0,
        **options: Any,
    ) -> Any:
        """The latest version's number and a copy of its tree, or None if it has had that one.

        With `into`, it fills that module as `load_into` does, with the same options, and gives
        only the number. It waits up to `timeout` seconds for a new version. After an error, the
        version is still new.
        """
        if options and into is None:
            raise TypeError(f"{next(iter(options))} is an option of update(into=...)")
        keywords = checked(options, LoadIntoKeywords)
        expect_no_opening(keywords)
        deadline = time.monotonic() + timeout
        while not self._native.has_news(min(deadline - time.monotonic(), _LONGEST_SLEEP)):
            if not time.monotonic() < deadline:
                return None
        moved = self._native.copy()
        if into is None:
            tree = load(Checkpoint(moved.take(), None), framework)
        else:
            filling = Filling(into, keywords)
            filling.run(lambda: _native.update_into(moved, filling.prepare(None), filling.options))
            warn(*filling.warnings)
        self._native = moved
        return (moved.version(), tree) if into is None else moved.version()


class Channel:
    """Holds the latest version of a model. Any thread may use it."""

    def __init__(self) -> None:
        """A new channel for the threads of this process."""
        self._native = _native.Channel()

    @classmethod
    def shared(cls, name: str) -> Channel:
        """Opens or creates the channel that `sd::Channel::shared(name)` opens in C++.

        It serves this user's processes on this machine, and lasts until `remove` or a reboot.
        """
        channel = cls()
        channel._native = _native.Channel.shared(name)
        return channel

    @classmethod
    def stored(
        cls,
        path: str | os.PathLike[str],
        whole_every: int = 20,
        *,
        limits: Mapping[str, int] | None = None,
    ) -> Channel:
        """The channel in a folder or at an s3:// URL, which subscribers may also read by http(s).

        A version is stored as what has changed, and one in `whole_every` also whole.
        """
        channel = cls()
        options = _native.OpenOptions(checked({"limits": limits}, OpenKeywords))
        channel._native = _native.Channel.stored(os.fspath(path), whole_every, options)
        return channel

    @staticmethod
    def remove(name: str) -> None:
        """Deletes a shared channel, if there is one."""
        _native.Channel.remove(name)

    def publish(
        self, obj: object, version: int, *, group: Any = None, **options: Unpack[SharedKeywords]
    ) -> None:
        """Copies whatever `save` takes into the channel. `version` must be above the latest.

        The filters, transforms and precision are those of `save`. With a `group`, every rank calls
        it, and rank 0 gathers the DTensors and publishes.
        """
        steps = _native.SaveOptions(checked(options, SharedKeywords)) if options else None
        if group is None:
            self._native.publish(obj, version, steps)
            return
        ranks = ranks_of(group)
        whole = gathered(obj, is_first := ranks.rank == 0)
        _native.together(
            ranks, lambda: self._native.publish(whole, version, steps) if is_first else None
        )

    @property
    def version(self) -> int | None:
        """The latest version. A publisher that restarts goes on from here."""
        return self._native.version()

    def subscribe(self) -> Subscriber:
        """A subscriber to which the latest version is new."""
        return Subscriber(self._native.subscribe())
