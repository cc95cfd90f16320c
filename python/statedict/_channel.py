"""Sends a learner's newest weights to the threads and processes that use them."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

from . import _native
from ._checkpoint import Checkpoint
from ._files import load
from ._frameworks import Framework
from ._keywords import SharedKeywords
from ._options import checked

if TYPE_CHECKING:
    from typing_extensions import Unpack

_LONGEST_SLEEP = 0.1  # Python handles Ctrl-C only between two sleeps.


class Subscriber:
    """One reader's place in a channel. One thread uses it at a time."""

    def __init__(self, native: _native.Subscriber) -> None:
        self._native = native

    def update(
        self, framework: Framework = "torch", *, timeout: float = 0
    ) -> tuple[int, Any] | None:
        """The latest version's number and a copy of its tree, or None if it has had that one.

        It waits up to `timeout` seconds for a new one. After an error, the version is still new.
        """
        deadline = time.monotonic() + timeout
        moved = self._native.copy()
        while True:
            left = deadline - time.monotonic()
            version, latest = moved.wait(min(left, _LONGEST_SLEEP))
            if version is not None:
                tree = load(Checkpoint(latest, None), framework)
                self._native = moved
                return version, tree
            if not left > _LONGEST_SLEEP:
                return None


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

    @staticmethod
    def remove(name: str) -> None:
        """Deletes a shared channel, if there is one."""
        _native.Channel.remove(name)

    def publish(self, obj: object, version: int, **options: Unpack[SharedKeywords]) -> None:
        """Copies whatever `save` takes into the channel. `version` must be above the latest.

        The filters, transforms and precision are those of `save`.
        """
        steps = _native.SaveOptions(checked(options, SharedKeywords)) if options else None
        self._native.publish(obj, version, steps)

    @property
    def version(self) -> int | None:
        """The latest version. A publisher that restarts goes on from here."""
        return self._native.version()

    def subscribe(self) -> Subscriber:
        """A subscriber to which the latest version is new."""
        return Subscriber(self._native.subscribe())
