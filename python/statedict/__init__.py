"""Loads and saves PyTorch checkpoints quickly, with checksums, and never runs code from a file."""

from . import _native
from ._channel import Channel, Subscriber
from ._checkpoint import Checkpoint
from ._data import Entry, Error, Global, NoteWarning, Object
from ._files import load, open, save
from ._record import Recording, record

__version__: str = _native.version

__all__ = [
    "Channel",
    "Checkpoint",
    "Entry",
    "Error",
    "Global",
    "NoteWarning",
    "Object",
    "Recording",
    "Subscriber",
    "load",
    "open",
    "record",
    "save",
]
