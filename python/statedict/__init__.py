"""Loads and saves PyTorch checkpoints quickly, with checksums, and never runs code from a file."""

from . import _native, transform
from ._background import save_async
from ._channel import Channel, Subscriber
from ._checkpoint import Checkpoint
from ._checks import Comparison, Verification, compare, verify
from ._data import Entry, Error, Global, LoadReport, NoteWarning, Object
from ._files import average, load, open, save, to_bytes
from ._folder import CheckpointFolder
from ._in_place import load_into
from ._random import RandomState
from ._recipe import Recipe, transformed
from ._record import Recording, record
from ._refit import refit

__version__: str = _native.version

__all__ = [
    "Channel",
    "Checkpoint",
    "CheckpointFolder",
    "Comparison",
    "Entry",
    "Error",
    "Global",
    "LoadReport",
    "NoteWarning",
    "Object",
    "RandomState",
    "Recipe",
    "Recording",
    "Subscriber",
    "Verification",
    "average",
    "compare",
    "load",
    "load_into",
    "open",
    "record",
    "refit",
    "save",
    "save_async",
    "to_bytes",
    "transform",
    "transformed",
    "verify",
]
