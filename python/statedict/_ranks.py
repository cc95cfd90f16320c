"""How the native module's collective operations talk, through `torch.distributed`."""

from __future__ import annotations

import sys
import weakref
from typing import Any

from ._data import make_error


class Ranks:
    """The ranks of a process group, on a connection that is no other caller's.

    A background save could not use the group itself, on which training talks meanwhile. The
    connection is gloo's, since its few bytes lie on the host.
    """

    def __init__(self, group: Any) -> None:
        dist = sys.modules.get("torch.distributed")
        if dist is None or not isinstance(group, dist.ProcessGroup):
            raise TypeError(f"group is a ProcessGroup that has this rank, not {group!r}")
        self._dist, self._torch = dist, sys.modules["torch"]
        self._store = dist.distributed_c10d._get_process_group_store(group)
        self._gloo: Any = None
        self.rank, self.size = group.rank(), group.size()

    def connected(self) -> Ranks:
        """The first call is collective."""
        if self._gloo is None:
            number = self._store.add(f"statedict/connections/{self.rank}", 1)
            store = self._dist.PrefixStore(f"statedict/{number}", self._store)
            self._gloo = self._dist.ProcessGroupGloo(store, self.rank, self.size)
        return self

    def all_gather(self, own: memoryview, gathered: memoryview) -> None:
        # gloo gets copies, which it may go on using after a failure.
        parts = self._torch.empty(self.size, len(own), dtype=self._torch.uint8, device="cpu")
        self._wait(self._gloo.allgather([list(parts)], [self._tensor(own).clone()]))
        self._tensor(gathered).copy_(parts.view(-1))

    def broadcast(self, data: memoryview, root: int) -> None:
        copy = self._tensor(data).clone()
        self._wait(self._gloo.broadcast(copy, root))
        self._tensor(data).copy_(copy)

    def _tensor(self, data: memoryview) -> Any:
        return self._torch.frombuffer(data, dtype=self._torch.uint8)

    @staticmethod
    def _wait(work: Any) -> None:
        try:
            work.wait()
        except RuntimeError as error:
            message = f"another rank has ended, or does not make this call: {error}"
            raise make_error("io", message) from error


_shared: weakref.WeakKeyDictionary[Any, Ranks] = weakref.WeakKeyDictionary()


def ranks_of(group: Any) -> Ranks:
    """One connection for all calls with `group` that end before they return."""
    ranks = Ranks(group)
    return _shared.setdefault(group, ranks).connected()
