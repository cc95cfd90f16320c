"""open, load, save and average. The options mean what they do in C++."""

from __future__ import annotations

import io
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import IO, TYPE_CHECKING, Any

from . import _native, _streams
from ._checkpoint import Checkpoint, in_memory
from ._data import NoteWarning, make_error
from ._frameworks import Framework, framework_named
from ._keywords import LoadKeywords, OpenKeywords, SaveKeywords
from ._models import for_saving
from ._options import checked
from ._ranks import ranks_of
from ._state import for_ranks

if TYPE_CHECKING:
    from typing_extensions import Unpack

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]
Target = str | os.PathLike[str] | IO[bytes]
_FILE_ENDINGS = (".pt", ".pth", ".bin", ".safetensors", ".gguf", ".npz", ".npy", ".delta")


def open(source: Source, **options: Unpack[OpenKeywords]) -> Checkpoint:
    """Opens a file, a folder, the index of shards, a URL, a file object or a buffer.

    It reads no tensor. Raises `Error`. Any thread may use the result.
    """
    return opened(source, checked(options, OpenKeywords))


def load(
    source: Source | Checkpoint | None = None,
    framework: Framework = "torch",
    *,
    map_location: object = None,
    mmap: bool | None = None,
    weights_only: bool | None = None,
    f: Source | None = None,
    **options: Unpack[LoadKeywords],
) -> Any:
    """The tree that `torch.load` would give, with its tensors in new, writable host memory.

    No code from the file runs: an instance of an unknown class comes back as an `Object`.
    `precision` is a dtype or its name, to which floating-point tensors are rounded. Warns of
    the file's notes, raises `Error`, and lets other threads run while it reads.

    `map_location` moves the tensors to a device, and "meta" reads none. With `mmap`, large tensors
    are private mappings of the file. `weights_only` changes nothing, and `f` is `torch.load`'s
    name for `source`.
    """
    given: Source | Checkpoint = one_of("source", source, f)
    if framework not in ("torch", "numpy") and map_location is None and _names_device(framework):
        framework, map_location = "torch", framework  # It is the second argument of torch.load.
    tensors = framework_named(framework, map_location)
    if mmap and tensors.reading == "copies":
        tensors.reading = "maps"
    keywords = checked(options, LoadKeywords, lambda: tensors)
    native = _native.LoadOptions(keywords)
    file = opened(given, keywords)
    tree, said = _native.load(file._native, tensors, native)
    warn(*said)
    return tree


def save(
    obj: object,
    path: Target | None = None,
    *,
    group: Any = None,
    f: Target | None = None,
    pickle_protocol: int | None = None,
    _use_new_zipfile_serialization: bool | None = None,
    **options: Unpack[SaveKeywords],
) -> list[Any]:
    """Writes `obj` atomically, in the format of the path's extension, and returns the files.

    Those are `Path`s, or text for an s3:// URL. `path` may be a binary file object too,
    which is written in order, and not atomically. A folder gets a transformers model's config too,
    and of a PEFT model only the adapter.

    Warns of what the format could not keep as it was. After an `Error` the path is as it was. If
    another thread changes the tensors meanwhile, the file is valid but may hold a mix of values.

    With a `group` of `torch.distributed`, every rank calls it and writes its own parts of the
    DTensors. The path is then the folder of a distributed checkpoint.

    `f` is `torch.save`'s name for `path`. Its two options that follow change nothing.
    """
    target: Target = one_of("path", path, f)
    native = save_options(options)
    if group is None:
        expect_no_slip(obj, _plain(target), options)
        saved, own = for_saving(obj, _plain(target))
        files, said = _native.save(saved, *_place(target), native, own)
    else:
        folder = _plain(target)
        if not isinstance(folder, str) or folder.lower().endswith(_FILE_ENDINGS):
            message = "ranks save a folder; give a folder's path, and convert that afterwards"
            raise make_error("invalid_argument", message)
        ranks = ranks_of(group)
        files, said = _native.save_together(ranks, folder, lambda: for_ranks(obj), native)
    if callable(flush := getattr(target, "flush", None)):
        flush()
    warn(*said)
    return files


def to_bytes(obj: object, **options: Unpack[SaveKeywords]) -> bytes:
    """The bytes of the file that `save` would write with these options; `load` reads them."""
    save(obj, file := io.BytesIO(), **options)
    return file.getvalue()


def average(
    checkpoints: Iterable[Source | Checkpoint], weights: Iterable[float] | None = None
) -> Checkpoint:
    """The weighted mean of the floating-point tensors, computed when `load` or `save` reads it.

    Integers, step counters and plain values come from the last checkpoint.
    """
    if isinstance(checkpoints, str | bytes | Checkpoint):
        raise TypeError("average takes a list of checkpoints")
    opened = [one if isinstance(one, Checkpoint) else open(one) for one in checkpoints]
    shares = [] if weights is None else list(map(float, weights))
    return Checkpoint(_native.average([one._native for one in opened], shares), opened)


def one_of(name: str, value: object, f: object) -> Any:
    """The file, under our name for the argument or under PyTorch's."""
    given = [one for one in (value, f) if one is not None]
    if len(given) != 1:
        raise TypeError(f"give the file once, as {name} or as f")
    return given[0]


def expect_no_slip(obj: object, target: object, options: Mapping[str, Any]) -> None:
    """These calls would store a file's name, or a model without its config."""
    if isinstance(obj, str | os.PathLike):
        if not isinstance(target, str | bytes) and not hasattr(target, "write"):
            raise TypeError("save takes the state first, and then the path")
        if os.path.exists(obj) or str(obj).startswith(("s3://", "hf://")):
            raise TypeError(f"to convert a file, save statedict.open({os.fspath(obj)!r})")
    if not isinstance(obj, Checkpoint) or not isinstance(target, str) or options.get("format"):
        return
    is_folder = target.endswith("/") or os.path.isdir(target) or options.get("max_shard_size")
    if not is_folder and not os.path.splitext(target)[1] and obj.config:
        message = f"{target} has no extension; end it with a slash for a model's folder"
        raise make_error("invalid_argument", message)


def _plain(path: Any) -> Any:
    """A path as text, since a thread that ends inside `__fspath__` aborts the native module."""
    return os.fsdecode(path) if isinstance(path, os.PathLike) else path


def _place(path: Any) -> tuple[Any, Any]:
    """The path, or what messages call the target; and the target, unless it is that path."""
    if isinstance(path, os.PathLike) or not hasattr(path, "write"):
        return _plain(path), None
    name = getattr(path, "name", None) or getattr(path, "path", None)
    return name if isinstance(name, str) else "", _streams.writer(path)


def _names_device(value: object) -> bool:
    devices = ("cpu", "cuda", "mps", "xpu", "meta")
    return value.partition(":")[0] in devices if isinstance(value, str) else True


def expect_no_opening(keywords: dict[str, Any]) -> None:
    for name in OpenKeywords.__annotations__.keys() - {"verify_checksums"}:
        if keywords.get(name):
            raise make_error("invalid_argument", f"the file is open; give {name} to open")


def opened(source: Source | Checkpoint, keywords: dict[str, Any]) -> Checkpoint:
    if isinstance(source, Checkpoint):
        expect_no_opening(keywords)
        return source
    options = _native.OpenOptions(keywords)
    held = _streams.readable(_plain(source))
    return Checkpoint(_native.open(held, options), (held, options))


def as_checkpoint(given: Any, keywords: dict[str, Any]) -> Checkpoint:
    """Whatever `open` or `save` takes."""
    is_file = isinstance(given, str | os.PathLike | bytes | bytearray | memoryview)
    if is_file or hasattr(given, "read"):
        return opened(given, keywords)
    return given if isinstance(given, Checkpoint) else in_memory(given)


def save_options(keywords: Mapping[str, Any]) -> _native.SaveOptions:
    if isinstance(family := keywords.get("family"), os.PathLike):
        keywords = {**keywords, "family": os.path.abspath(family)}
    return _native.SaveOptions(checked(keywords, SaveKeywords))


def warn(out_of_range: list[str], notes: list[str]) -> None:
    for text in out_of_range:
        warnings.warn(text, stacklevel=3)
    for note in notes:
        warnings.warn(note, NoteWarning, stacklevel=3)
