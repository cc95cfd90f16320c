"""open, load, save and average. The options mean what they do in C++."""

from __future__ import annotations

import errno
import io
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any, Literal

from . import _native, _streams
from ._checkpoint import Checkpoint, entry_of
from ._data import Entry, NoteWarning, Strings, as_strings, make_error, missing_file_error
from ._frameworks import Framework, framework_named, installed_framework
from .transform import Transform

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]
Target = str | os.PathLike[str] | IO[bytes]
Format = Literal["pytorch", "safetensors", "npz", "npy", "gguf", "pytorch-distributed"]
Transforms = Transform | Iterable[Transform]
Remap = Mapping[str, str] | Iterable[tuple[str, str]]


def open(
    source: Source,
    *,
    verify_checksums: bool = True,
    limits: Mapping[str, int] | None = None,
    dequantize: bool = False,
    recover_names: bool = False,
) -> Checkpoint:
    """Opens a file, a folder, the index of shards, a URL, a file object or a buffer.

    It reads no tensor. Raises `Error`. Any thread may use the result.
    """
    held = _streams.readable(_plain(source))
    options = {"source": held, "verify_checksums": verify_checksums, "limits": dict(limits or {})}
    options.update(dequantize=dequantize, recover_names=recover_names)
    try:
        return Checkpoint(_native.open(options), held)
    except OSError as error:
        is_local = isinstance(source, str | os.PathLike) and "://" not in str(source)
        if is_local and str(error).endswith(os.strerror(errno.ENOENT)):
            raise missing_file_error(str(error)) from None
        raise


def load(
    source: Source | Checkpoint | None = None,
    framework: Framework = "torch",
    *,
    top_level_key: str | None = None,
    include: Strings = (),
    names: Strings = (),
    where: Callable[[Entry], bool] | None = None,
    exclude: Strings = (),
    remap: Remap = (),
    compact_indices: bool = False,
    transforms: Transforms = (),
    precision: object = None,
    verify_checksums: bool = True,
    threads: int = 0,
    dequantize: bool = False,
    recover_names: bool = False,
    map_location: object = None,
    mmap: bool | None = None,
    weights_only: bool | None = None,
    f: Source | None = None,
) -> Any:
    """The tree that `torch.load` would give, with its tensors in new, writable host memory.

    No code from the file runs: an instance of an unknown class comes back as an `Object`.
    `precision` is a dtype or its name, to which floating-point tensors are rounded. Warns of
    the file's notes, raises `Error`, and lets other threads run while it reads.

    `map_location` moves the tensors to a device. `mmap` and `weights_only` change nothing, and
    `f` is `torch.load`'s name for `source`.
    """
    given: Source | Checkpoint = one_of("source", source, f)
    if framework not in ("torch", "numpy") and map_location is None and _names_device(framework):
        framework, map_location = "torch", framework  # It is the second argument of torch.load.
    tensors = framework_named(framework, map_location)
    source = _opened(given, verify_checksums, dequantize, recover_names)
    options = _selection(top_level_key, include, names, where, exclude, remap, compact_indices)
    options.update(precision=_dtype_name(precision), threads=threads)
    options.update(
        verify_checksums=verify_checksums, transforms=_rules(transforms, lambda: tensors)
    )
    tree, said = _native.load(source._native, tensors, options)
    _warn(*said)
    return tree


def save(
    obj: object,
    path: Target | None = None,
    *,
    top_level_key: str | None = None,
    include: Strings = (),
    names: Strings = (),
    where: Callable[[Entry], bool] | None = None,
    exclude: Strings = (),
    remap: Remap = (),
    compact_indices: bool = False,
    transforms: Transforms = (),
    precision: object = None,
    keep_precision: Strings = (),
    format: Format | None = None,
    metadata: Mapping[str, str] | None = None,
    max_shard_size: int = 0,
    overwrite: bool = True,
    durable: bool = True,
    threads: int = 0,
    sequential: bool = False,
    f: Target | None = None,
    pickle_protocol: int | None = None,
    _use_new_zipfile_serialization: bool | None = None,
) -> list[Any]:
    """Writes `obj` atomically, in the format of the path's extension, and returns the files.

    Those are `Path`s, or text for an s3:// URL. `path` may be a binary file object too,
    which is written in order, and not atomically.

    Warns of what the format could not keep as it was. After an `Error` the path is as it was. If
    another thread changes the tensors meanwhile, the file is valid but may hold a mix of values.

    `f` is `torch.save`'s name for `path`. Its two options that follow change nothing.
    """
    target: Target = one_of("path", path, f)
    formats = _native.Format.__members__
    if format is not None and format not in formats:
        raise make_error("invalid_argument", f"{format!r} is none of {', '.join(formats)}")
    options = _selection(top_level_key, include, names, where, exclude, remap, compact_indices)
    options.update(
        **_place(target),
        sequential=sequential,
        transforms=_rules(transforms, installed_framework),
        precision=_dtype_name(precision),
        keep_precision=as_strings(keep_precision),
        format=formats[format] if format else None,
        metadata=dict(metadata or {}),
        max_shard_size=max_shard_size,
        overwrite=overwrite,
        durable=durable,
        threads=threads,
    )
    files, said = _native.save(obj, options)
    if callable(flush := getattr(target, "flush", None)):
        flush()
    _warn(*said)
    return files


def to_bytes(obj: object, **options: Any) -> bytes:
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


def _plain(path: Any) -> Any:
    """A path as text, since a thread that ends inside `__fspath__` aborts the native module."""
    return os.fsdecode(path) if isinstance(path, os.PathLike) else path


def _place(path: Any) -> dict[str, Any]:
    if isinstance(path, tuple):  # A CheckpointFolder and a step.
        return {"path": f"step {path[1]}", "target": path}
    if isinstance(path, os.PathLike) or not hasattr(path, "write"):
        return {"path": _plain(path), "target": None}
    name = getattr(path, "name", None) or getattr(path, "path", None)
    return {"path": name if isinstance(name, str) else "", "target": _streams.writer(path)}


def _names_device(value: object) -> bool:
    devices = ("cpu", "cuda", "mps", "xpu", "meta")
    return value.partition(":")[0] in devices if isinstance(value, str) else True


def _opened(
    source: Source | Checkpoint, verify_checksums: bool, dequantize: bool, recover_names: bool
) -> Checkpoint:
    if not isinstance(source, Checkpoint):
        return open(
            source,
            verify_checksums=verify_checksums,
            dequantize=dequantize,
            recover_names=recover_names,
        )
    if dequantize or recover_names:
        raise make_error("invalid_argument", "give dequantize and recover_names to open")
    return source


def _rules(transforms: Transforms, framework: Callable[[], object]) -> list[_native.Transform]:
    rules = [transforms] if isinstance(transforms, Transform) else list(transforms)
    if not all(isinstance(rule, Transform) for rule in rules):
        raise TypeError("transforms are made by the functions of statedict.transform")
    return [rule._native(framework) for rule in rules]


def _selection(
    top_level_key: str | None,
    include: Strings,
    names: Strings,
    where: Callable[[Entry], bool] | None,
    exclude: Strings,
    remap: Remap,
    compact_indices: bool,
) -> dict[str, Any]:
    rules = list(remap.items() if isinstance(remap, Mapping) else remap)
    if any(isinstance(rule, str) for rule in rules):
        raise TypeError("remap is a dict, or pairs of a pattern and its replacement")
    return {
        "top_level_key": top_level_key,
        "include": as_strings(include),
        "names": as_strings(names),
        "where": None if where is None else lambda entry: where(entry_of(entry)),
        "exclude": as_strings(exclude),
        "remap": rules,
        "compact_indices": compact_indices,
    }


def _dtype_name(dtype: object) -> str | None:
    if dtype is None:
        return None
    if dtype is float:
        return "float64"  # As in PyTorch and NumPy, where the name "float" differs.
    return dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")


def _warn(out_of_range: list[str], notes: list[str]) -> None:
    for text in out_of_range:
        warnings.warn(text, stacklevel=3)
    for note in notes:
        warnings.warn(note, NoteWarning, stacklevel=3)
