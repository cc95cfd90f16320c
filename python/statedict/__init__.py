"""Loads and saves PyTorch checkpoints quickly, with checksums, and never runs code from a file."""

from . import _native, transform
from ._channel import Channel, Subscriber
from ._checkpoint import Checkpoint
from ._data import Entry, Error, Global, NoteWarning, Object
from ._files import average, load, open, save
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
    "average",
    "load",
    "open",
    "record",
    "save",
    "transform",
]
