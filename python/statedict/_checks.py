"""compare and verify, and their reports."""

from __future__ import annotations

import html
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from . import _native
from ._checkpoint import Checkpoint
from ._data import make_error
from ._files import Source, as_checkpoint, opened, warn
from ._keywords import CompareKeywords, OpenKeywords
from ._options import checked

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. It is true if the two agree, and prints as `statedict diff` does."""

    passed: bool
    differences: dict[str, str]
    """What differs, by name."""
    _text: str
    _page: str = field(compare=False)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles from the notebook's.
        height = min(160 + 220 * len(self.differences), 720)
        style = f"width: 100%; height: {height}px; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self._page)}"></iframe>'


@dataclass(frozen=True, repr=False)
class Verification:
    """What `verify` read. It is false if it found values that are not finite."""

    tensors: int
    bytes: int
    checked_bytes: int
    """Those that a checksum covers."""
    non_finite: dict[str, int]
    """How many values of each tensor are NaN or infinite."""
    _verdict: str

    def __bool__(self) -> bool:
        return not self.non_finite

    def __repr__(self) -> str:
        lines = [f"  {name!r}: {count} not finite" for name, count in self.non_finite.items()]
        summary = f"tensors: {self.tensors:,}; bytes: {self.bytes:,}; {self._verdict}"
        return "\n".join([summary, *lines])

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><td>{html.escape(str(name))}</td><td>{count}</td></tr>"
            for name, count in self.non_finite.items()
        )
        table = f"<table><tr><th>Tensor</th><th>Not finite</th></tr>{rows}</table>" if rows else ""
        return f"<p>{html.escape(repr(self).splitlines()[0])}</p>{table}"


def compare(actual: object, expected: object, **options: Unpack[CompareKeywords]) -> Comparison:
    """Compares two files, checkpoints, modules or trees by name, and says how they differ.

    The filters are for both, and `remap` and `transforms` for `actual`.
    """
    keywords = checked(options, CompareKeywords)
    sides = [as_checkpoint(side, keywords) for side in (actual, expected)]
    native = _native.CompareOptions(keywords)
    passed, names, *found, notes = _native.compare(sides[0]._native, sides[1]._native, native)
    if names == 0:
        raise make_error(
            "not_found", "the two have nothing to compare; do the filters leave a name?"
        )
    warn([], notes + sides[0].notes + sides[1].notes)
    return Comparison(passed, *found)


def verify(
    source: Source | Checkpoint, *, finite: bool = False, **options: Unpack[OpenKeywords]
) -> Verification:
    """Reads all that a checkpoint stores, and raises `Error` for damage.

    With `finite` it also counts the values that are NaN or infinite.
    """
    file = opened(source, checked(options, OpenKeywords))
    warn([], file.notes)
    return Verification(len(file.entries()), *_native.verify(file._native, finite))
