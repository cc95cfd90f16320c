"""Small files that ask for huge work are refused quickly, under caps on memory and time."""

import io
import os
import pickle
import resource
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

TENSOR = pickle.dumps(np.zeros(1), 3)[2:-1]


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


def pickled(body):
    return b"\x80\x03" + body + b"."


def doubled(leaf, levels):
    """Each level is a pair of the one below."""
    return leaf + b"2\x86" * levels


def saved(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


def in_archives(data, levels):
    return in_archives(zipped({"inner.zip": data}), levels - 1) if levels else data


def npy(header):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header


def text(length):
    return b"X" + struct.pack("<I", length) + b"k" * length


def shared_state(modules, attributes):
    """Many modules with one large dict of attributes."""
    state = {"_parameters": {}, "_buffers": {}} | {str(i): 0 for i in range(attributes)}
    memoized = pickle.dumps(state, 2)[2:-1] + b"q\x000cm\nM\nq\x010"
    return b"\x80\x02" + memoized + b"(" + b"h\x01)\x81h\x00b" * modules + b"l."


HOSTILE = {
    "deep_lists": (lambda: pickled(b"]" * 10**6 + b"a" * (10**6 - 1)), "depth"),
    "deep_tuples": (lambda: pickled(TENSOR + b"\x85" * 10**6), "depth"),
    "doubling_values": (lambda: pickled(doubled(b"N", 100)), "visits"),
    "doubling_tensors": (lambda: pickled(doubled(TENSOR, 100)), "limit"),
    "doubling_at_depth": (lambda: pickled(doubled(b"]", 90) + b"\x85" * 900), "limit"),
    "doubling_long_names": (
        lambda: pickled(b"}" + text(10**5) + doubled(TENSOR, 20) + b"s"),
        "name_bytes",
    ),
    "doubling_with_padding": (
        lambda: pickled(text(2 * 10**6) + b"0" + doubled(TENSOR, 40)),
        "limit",
    ),
    "copying_modules": (lambda: shared_state(10**5, 10**5), "limit"),
    "expanded_shape": (lambda: saved(torch.zeros(1).expand(2**20, 2**20)), "expanded_bytes"),
    "sparse_shape": (
        lambda: saved(torch.sparse_coo_tensor([[0]], [1.0], (2**40,), check_invariants=True)),
        "expanded_bytes",
    ),
    "lying_string": (lambda: pickled(b"\x8e" + struct.pack("<Q", 2**62)), "truncated"),
    "lying_memo": (lambda: pickled(b"Nr\xff\xff\xff\x7fj\xfe\xff\xff\x7f"), "memo"),
    "lying_header": (lambda: struct.pack("<Q", 2**40) + b'{"a":1}' + b" " * 99, "truncated"),
    "lying_array": (
        lambda: npy(b"{'descr':'<f4','fortran_order':False,'shape':(1099511627776,)}"),
        "truncated",
    ),
    "empty_strings": (
        lambda: npy(b"{'descr':'<U0','fortran_order':False,'shape':(1099511627776,)}"),
        "limit",
    ),
    "inflating_pickle": (
        lambda: zipped({"a/data.pkl": pickled(b"]" * 2**26), "a/version": "3"}),
        "inflated_bytes",
    ),
    "inflating_member": (lambda: zipped({"a.pt": pickled(b"]" * 2**26)}), "inflated_bytes"),
    "inflating_members": (
        lambda: zipped({f"{i}.pt": pickled(b"]" * 2**20) for i in range(64)}),
        "inflated_bytes",
    ),
    "nested_archives": (lambda: in_archives(saved(torch.ones(1)), 40), "other archives"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_file_is_refused_within_the_caps(statedict, tmp_path, name):
    make, cause = HOSTILE[name]
    (tmp_path / "file").write_bytes(make())
    message = statedict.error("inspect", tmp_path / "file", "--checksums", preexec_fn=capped)
    assert cause in message
    assert "memory" not in message


def test_a_limit_can_be_raised(statedict, tmp_path):
    path = tmp_path / "zeros.zip"
    path.write_bytes(zipped({"a.pkl": pickle.dumps(np.zeros(2**24, np.uint8), 4)}))
    assert "--limit inflated_bytes=N" in statedict.error("inspect", path)
    listing = statedict.json("inspect", path, "--limit", f"inflated_bytes={2**25}")
    assert listing["tensors"][0]["shape"] == [2**24]


class Command:
    def __init__(self, *arguments):
        self.arguments = arguments

    def __reduce__(self):
        return os.mkdir, self.arguments


def test_inspect_lists_foreign_callables_and_runs_none(statedict, tmp_path):
    path, made = tmp_path / "file.pt", tmp_path / "made"
    torch.save({"w": torch.ones(1), "x": Command(str(made))}, path)
    assert statedict.json("inspect", path)["foreign_callables"] == ["posix.mkdir"]
    assert "  posix.mkdir\n" in statedict("inspect", path, "--include", "w")
    assert not made.exists()

    # One that is dropped again, one inside an embedded file, and two that only look harmless.
    legacy = io.BytesIO()
    torch.save(Command(str(made)), legacy, _use_new_zipfile_serialization=False)
    inner = b"B" + struct.pack("<I", legacy.tell()) + legacy.getvalue()
    dropped = b"cos\nsystem\n0ctorch\nSize.evil\n0ctorch.hub\nFloatStorage\n0"
    path.write_bytes(pickled(dropped + b"ctorch.storage\n_load_from_bytes\n" + inner + b"\x85R"))
    assert statedict.json("inspect", path)["foreign_callables"] == [
        "os.system",
        "posix.mkdir",
        "torch.Size.evil",
        "torch.hub.FloatStorage",
        "torch.storage._load_from_bytes",
    ]


def test_whatever_is_not_foreign_is_what_pytorch_allows(statedict, tmp_path):
    allowed = torch._weights_only_unpickler._get_allowed_globals()
    source = (Path(__file__).parents[2] / "cli" / "callables.cpp").read_text()
    names = {name for name in source.split('"')[1::2] if "." in name and "/" not in name}
    names |= set(allowed)
    body = "".join("c{}\n{}\n0".format(*name.rsplit(".", 1)) for name in names)
    (tmp_path / "file").write_bytes(pickled(body.encode() + b"N"))
    harmless = names - set(statedict.json("inspect", tmp_path / "file")["foreign_callables"])
    assert len(harmless) > 60
    assert harmless <= set(allowed)


def test_text_from_a_file_stays_text(statedict, tmp_path):
    evil = b'\x1b[2J\x07\r\xc2\x9b\xff"\\'
    key = b"U" + bytes([len(evil)]) + evil
    path = tmp_path / "file"
    path.write_bytes(pickled(b"}(" + key + TENSOR + b"Vv\n" + key + b"Vc\nc" + evil + b"\nf\n)Ru"))
    shown = statedict("inspect", path) + statedict("show", path, "c")
    listing = statedict.json("inspect", path)
    assert listing["tensors"][0]["name"].startswith("\x1b[2J")
    assert listing["foreign_callables"][0].startswith("\x1b[2J")
    path.write_bytes(zipped({"\x1b[2J\x07.pt": b"\x1b[2J"}))
    shown += statedict.error("inspect", path)
    assert shown.count("[2J") >= 5
    assert shown.replace("\n", "").isprintable()
