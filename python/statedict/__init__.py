"""Loads and saves PyTorch checkpoints quickly, with checksums, and never runs code from a file."""

from . import _native, transform
from ._channel import Channel, Subscriber
from ._checkpoint import Checkpoint
from ._data import Entry, Error, Global, LoadReport, NoteWarning, Object
from ._files import average, load, open, save, to_bytes
from ._in_place import load_into
from ._recipe import Recipe, transformed
from ._record import Recording, record
from ._training import CheckpointFolder, save_async

__version__: str = _native.version

__all__ = [
    "Channel",
    "Checkpoint",
    "CheckpointFolder",
    "Entry",
    "Error",
    "Global",
    "LoadReport",
    "NoteWarning",
    "Object",
    "Recipe",
    "Recording",
    "Subscriber",
    "average",
    "load",
    "load_into",
    "open",
    "record",
    "save",
    "save_async",
    "to_bytes",
    "transform",
    "transformed",
]
