"""GGUF's container and our quantizers, against the `gguf` package."""

import shutil
import struct
import tarfile
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from package_checks import failure

import statedict as sd

Kind, Type = gguf.GGMLQuantizationType, gguf.GGUFValueType
X = np.random.default_rng(0).standard_normal((4, 64), "f4")
METADATA = {
    "u8": (200, Type.UINT8),
    "i16": (-300, Type.INT16),
    "u32": (7, Type.UINT32),
    "u64": (2**63 + 1, Type.UINT64),
    "f32": (0.5, Type.FLOAT32),
    "f64": (0.1, Type.FLOAT64),
    "flag": (True, Type.BOOL),
    "text": ("é", Type.STRING),
    "tokens": ([f"t{i}" for i in range(5000)], Type.ARRAY),
    "scores": ([0.25, 1.0], Type.ARRAY),
}
TENSORS = {"f": X, "h": X.astype("f2"), "i": np.arange(3, dtype="i2"), "cube": X.reshape(2, 2, 64)}


def write(path, tensors=TENSORS, blocks=("Q8_0", "Q4_1"), alignment=None, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for key, (value, kind) in METADATA.items():
        writer.add_key_value(key, value, kind)
    if blocks:
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    for name, array in tensors.items():
        writer.add_tensor(name, array.copy())
    for name in blocks:
        writer.add_tensor(name, gguf.quantize(X, Kind[name]), raw_dtype=Kind[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def rounded(array, name):
    return gguf.dequantize(gguf.quantize(array, Kind[name]), Kind[name])


def assert_values(found, blocks=("Q8_0", "Q4_1")):
    expected = TENSORS | {name: rounded(X, name) for name in blocks}
    assert list(found) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def stored(path):
    reader = gguf.GGUFReader(path)
    fields = {k: (f.types, f.contents()) for k, f in reader.fields.items() if "GGUF." not in k}
    return fields, {t.name: (t.tensor_type.name, t.data.tobytes()) for t in reader.tensors}


@pytest.mark.parametrize("order", list(gguf.GGUFEndian))
def test_tensors_and_typed_metadata(tmp_path, order):
    file = sd.open(write(tmp_path / "a", blocks=(), endianess=order, alignment=64))
    assert_values(sd.load(file, "numpy"), ())
    assert {key: file.metadata[key] for key in METADATA} == {k: v[0] for k, v in METADATA.items()}


def test_blocks_that_the_package_made_big_endian(tmp_path):
    from gguf.scripts import gguf_convert_endian

    path = write(tmp_path / "a.gguf", {"f": X}, ["Q8_0", "Q4_0"])
    before = stored(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.argv", ["convert", str(path), "big"])
        patch.setattr("builtins.input", lambda *_: "YES")
        gguf_convert_endian.main()
    assert path.read_bytes()[4:8] == b"\0\0\0\3"
    np.testing.assert_array_equal(sd.load(path, "numpy")["Q4_0"], rounded(X, "Q4_0"))
    sd.save(sd.open(path), path)
    assert stored(path) == before


def test_version_1_has_narrow_counts():
    header = struct.pack("<4s3II1sIIII", b"GGUF", 1, 1, 1, 1, b"k", 9, 4, 1, 7)
    header += struct.pack("<I1sIIIIQ", 1, b"w", 2, 64, 4, 0, 0)
    file = sd.open(header.ljust(96, b"\0") + X.tobytes())
    assert file.metadata == {"k": [7]}
    np.testing.assert_array_equal(sd.load(file, "numpy")["w"], X)


def test_a_split_file_opens_by_its_folder_first_part_or_archive(statedict, tmp_path):
    (folder := tmp_path / "model").mkdir()
    write(folder / "m.gguf", split_max_tensors=3, small_first_shard=True)
    parts = sorted(folder.iterdir())
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for part in reversed(parts):
            archive.add(part, part.name)
    for path in (folder, parts[0], tmp_path / "a.tar"):
        assert_values(sd.load(path, "numpy"))
        assert sd.open(path).notes == []
    assert len(statedict("verify", folder).splitlines()) == 1
    statedict("convert", folder, tmp_path / "whole.gguf")
    assert stored(tmp_path / "whole.gguf") == stored(write(tmp_path / "theirs.gguf"))
    assert "one of the 3 parts" in sd.open(parts[1]).notes[0]
    shutil.copy(parts[1], parts[2])
    assert "another part" in str(failure("corrupt", sd.open, folder))
    for part in (parts[1], parts[0]):
        part.unlink()
        assert part.name in str(failure("io", sd.open, folder))


def test_no_format_wins_in_folders_and_archives(tmp_path):
    (folder := tmp_path / "model").mkdir()
    write(folder / "a.gguf")
    torch.save({"w": torch.ones(1)}, folder / "z.pt")
    assert "a.gguf, z.pt" in str(failure("unsupported", sd.open, folder))
    assert sorted(sd.open(shutil.make_archive(tmp_path / "a", "zip", folder)).keys()) == ["a", "z"]
    (folder / "a.gguf").rename(folder / "z.gguf")
    archive = shutil.make_archive(tmp_path / "a", "zip", folder)
    assert list(sd.open(folder).keys()) == list(sd.open(archive).keys()) == ["w"]
    assert "z.gguf" in sd.open(archive).notes[0]


def test_an_unknown_type_fails_only_its_own_tensor(tmp_path):
    data = write(tmp_path / "a").read_bytes()
    info = struct.pack("<4sIQQI", b"Q8_0", 2, 64, 4, 8)
    file = sd.open(data.replace(info, info[:-4] + struct.pack("<I", 77)))
    assert "Q8_0: its GGUF type 77" in str(failure("unsupported", sd.load, file))
    assert len(sd.load(file, exclude="Q8_0")) == 5
    assert "truncated" in str(failure("corrupt", sd.open, data[:-40]))
    failure("limit", sd.open, data, limits={"header_bytes": 1000})


def test_inspect_shows_types_sizes_and_one_line_of_vocabulary(statedict, tmp_path):
    path = write(tmp_path / "a.gguf")
    lines = {
        line.split()[0]: line.split()[1:]
        for line in statedict("inspect", path).split("\n\n")[1].splitlines()
    }
    assert lines["Q8_0"] == ["Q8_0", "[4,", "64]", "272", "B"]
    assert "5,000 items: ['t0', " in statedict("inspect", path)
    listing = statedict.json("inspect", path)
    assert listing["tensors"][-1] == {
        "name": "Q4_1",
        "dtype": "float32",
        "shape": [4, 64],
        "bytes": 160,
        "quantization": "Q4_1",
    }
    assert listing["metadata"]["tokens"] == METADATA["tokens"][0]
    assert [entry.quantization for entry in sd.open(path).entries()][-3:] == [None, "Q8_0", "Q4_1"]


def test_an_edit_keeps_blocks_and_types(statedict, tmp_path):
    source, out = write(tmp_path / "a.gguf", alignment=128), tmp_path / "b.gguf"
    statedict("convert", source, out)
    assert out.read_bytes() == source.read_bytes()
    changes = {"u8": "9", "f32": "2", "flag": "false", "text": "12", "scores": "[3]", "new": "4"}
    words = [word for pair in changes.items() for word in ("--metadata", "=".join(pair))]
    statedict("convert", source, out, "--force", "--remap", "Q8_0", "w", *words)
    (fields, tensors), (old_fields, old_tensors) = stored(out), stored(source)
    assert tensors["w"] == old_tensors["Q8_0"]
    assert [fields[key][1] for key in changes] == [9, 2.0, False, "12", [3.0], "4"]
    assert all(fields[key][0] == old_fields[key][0] for key in old_fields)
    for wrong in ("u8=256", "u32=1.5", "flag=2", "i16=x", "scores=1", "general.alignment=48"):
        assert wrong.split("=")[0] in statedict.error(
            "convert", source, out, "--force", "--metadata", wrong
        )
    for words, kind in (
        (["--dtype", "float32"], "F32"),
        (["--dequantize"], "F32"),
        (["--dtype", "float16"], "F16"),
    ):
        statedict("convert", source, out, "--force", *words)
        assert stored(out)[1]["Q8_0"][0] == kind


@pytest.mark.parametrize("name", ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"])
def test_quantize_gives_the_packages_bytes(statedict, saved, tmp_path, name):
    rng = np.random.default_rng(1)
    x = rng.standard_normal((700, 1024), "f4") * np.logspace(-9, 3, 700, dtype="f4")[:, None]
    x[:50] = rng.integers(-127, 128, (50, 1024)) / 2  # Ties, and equal extremes.
    x[50], x[51], x[52] = 0, -1.5, -0.0
    tensors = {
        "w": torch.from_numpy(x),
        "t": torch.from_numpy(x[:64]).bfloat16().T,
        "b": torch.ones(3),
    }
    out = tmp_path / "a.gguf"
    said = statedict.run(
        "convert", saved(tensors), out, "--quantize", "w|t", name, "--dtype", "float16"
    ).stderr
    assert "the names are written as they are" in said
    expected = {
        k: (name, gguf.quantize(tensors[k].float().contiguous().numpy(), Kind[name]).tobytes())
        for k in "wt"
    }
    assert stored(out)[1] == expected | {"b": ("F16", np.ones(3, "f2").tobytes())}


def test_what_ggml_would_refuse_is_an_error(statedict, saved, tmp_path):
    def error(tensors, *words, name="a.gguf"):
        return statedict.error("convert", saved(tensors), tmp_path / name, *words)

    ones, quantize = {"w": torch.ones(2, 32)}, ["--quantize", "w", "Q8_0"]
    assert "only a .gguf" in error(ones, *quantize, name="a.safetensors")
    assert "Q4_0, Q4_1" in error(ones, "--quantize", "w", "IQ4_NL")
    assert "multiple of 32" in error({"w": torch.ones(32, 2)}, *quantize)
    for value in (torch.nan, 1e9):
        assert "w: it has NaN" in error({"w": torch.full((32,), value)}, *quantize)
    assert "63 bytes" in error({"w" * 64: torch.ones(1)})
    assert "5 axes" in error({"w": torch.ones(1, 1, 1, 1, 1)})
    assert "bool" in error({"w": torch.ones(1, dtype=torch.bool)})


def test_the_stored_file_still_opens():
    file = sd.open(Path(__file__).parents[1] / "stored/v2/model.gguf")
    assert file.metadata == {"general.name": "stored"}
    values = sd.load(file, "numpy")
    np.testing.assert_array_equal(
        values["w"], rounded(np.arange(64, dtype="f4").reshape(2, 32), "Q8_0")
    )
    assert values["b"].tolist() == [1, 2]
