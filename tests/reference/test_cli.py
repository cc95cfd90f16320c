"""inspect, show and verify, on files that PyTorch and safetensors wrote."""

import argparse
import math
import os
import pty
import re
import resource
import zlib

import pytest
import safetensors.torch
import torch
import torch.package
from torch import nn


@pytest.fixture
def save(tmp_path):
    def save(value, name="file.pt", **options):
        torch.save(value, tmp_path / name, **options)
        return tmp_path / name

    return save


@pytest.fixture
def run_file(save):
    torch.manual_seed(0)
    net = nn.Module()
    net.embed = nn.Embedding(100, 8)
    net.layers = nn.ModuleList(nn.Sequential(nn.Linear(8, 4), nn.LayerNorm(4)) for _ in range(12))
    net.head = nn.Linear(8, 100, bias=False)
    net.head.weight = net.embed.weight
    args = argparse.Namespace(lr=0.001, betas=(0.9, 0.99), name="run")
    return save({"model": net.state_dict(), "epoch": 4, "best": math.inf, "args": args})


def crc32(tensor):
    data = tensor.resolve_conj().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
    return f"{zlib.crc32(data):08x}"


def names(listing):
    return [tensor["name"] for tensor in listing["tensors"]]


def squeezed(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def damage(path, tensor):
    data = bytearray(path.read_bytes())
    data[data.index(tensor.numpy().tobytes()) + 5] ^= 1
    path.write_bytes(data)


def test_json_lists_tensors_with_their_checksums(statedict, save):
    base = torch.randn(1500, 1700)
    tensors = {
        "large": base,
        "transposed": base.t(),
        "tied": base,
        "half": torch.randn(3, 5).bfloat16(),
        "scalar": torch.tensor(7),
        "empty": torch.zeros(0, 3),
        "conjugate": torch.randn(4, dtype=torch.complex64).conj(),
    }
    listing = statedict.json("inspect", save(tensors), "--checksums")
    assert listing["format"] == "pytorch"
    assert [[t["name"], t["dtype"], t["shape"], t["crc32"]] for t in listing["tensors"]] == [
        [name, str(t.dtype).removeprefix("torch."), list(t.shape), crc32(t)]
        for name, t in tensors.items()
    ]
    assert {t["name"]: t["tied_to"] for t in listing["tensors"] if "tied_to" in t} == {
        "tied": "large"
    }
    assert listing["totals"]["tensors"] == 7
    assert listing["totals"]["bytes"] == sum(t.nbytes for t in tensors.values()) - base.nbytes


def test_json_holds_any_value(statedict, save):
    values = {"i": 2**70, "f": 1e-8, "s": 'a"\n\x1b', "n": None, "b": True, "l": [1, 2.5], "d": {}}
    listing = statedict.json("inspect", save(values | {"x": [-math.inf, math.nan]}))
    assert {v["name"]: v["value"] for v in listing["values"]} == values | {"x": ["-inf", "nan"]}


def test_tree_folds_layers_and_shows_values(statedict, run_file):
    assert squeezed(statedict("inspect", run_file))[2:] == [
        "model 5.2 KiB",
        "├─ embed.weight float32 [100, 8] 3.1 KiB",
        "├─ layers.{0..11} (12 times) 176 B each",
        "│ ├─ 0 144 B",
        "│ │ ├─ weight float32 [4, 8] 128 B",
        "│ │ └─ bias float32 [4] 16 B",
        "│ └─ 1 32 B",
        "│ ├─ weight float32 [4] 16 B",
        "│ └─ bias float32 [4] 16 B",
        "└─ head.weight float32 [100, 8] 3.1 KiB tied to model.embed.weight",
        "epoch 4",
        "best inf",
        "args argparse.Namespace",
        "├─ lr 0.001",
        "├─ betas (0.9, 0.99)",
        "└─ name 'run'",
        "",
        "foreign callables (Python would import these; statedict runs none)",
        "argparse.Namespace",
        "",
        "total 50 tensors 1,328 elements 5.2 KiB not counting the data of 1 tied tensor",
    ]
    assert statedict("inspect", run_file, "--all").count("[4, 8]") == 12


def test_only_layers_that_look_alike_are_folded(statedict, tmp_path):
    tensors = {f"h.{i}.w": torch.zeros(2 + i % 2) for i in range(12)}
    tensors["h.5.w"] = torch.zeros(3).half()
    tensors |= {f"block{i}": torch.zeros(1) for i in (1, 2, 3, 7)}
    safetensors.torch.save_file(tensors, tmp_path / "m.safetensors", metadata={"by": "me"})
    text = statedict("inspect", tmp_path / "m.safetensors")
    for expected in ["{0..10..2}.w", "{1,3,7,9,11}.w", "─ 5.w", "block{1..3,7}"]:
        assert expected in text
    assert "by me" in squeezed(text)


def test_long_runs_of_values_are_cut_short(statedict, save):
    path = save({"vocabulary": [f"word{i}" for i in range(500)]})
    assert "450 more values" in statedict("inspect", path)
    assert "word499" in statedict("inspect", path, "--all")


def test_unreadable_tensors_are_listed_and_fail_when_read(statedict, save):
    path = save({"ghost": torch.empty(3, device="meta"), "real": torch.ones(2)})
    assert re.search("ghost.*unreadable.*meta", statedict("inspect", path))
    assert "meta" in statedict.json("inspect", path)["tensors"][0]["error"]
    for words in (["inspect", "--checksums"], ["inspect", "--stats"], ["verify"]):
        assert re.search("file.pt.*ghost.*meta", statedict.error(*words, path))
    assert "ghost" in statedict.error("show", path, "ghost")
    assert names(statedict.json("inspect", path, "--checksums", "--exclude", "ghost")) == ["real"]


def test_stats_equal_pytorch(statedict, save):
    torch.manual_seed(0)
    tensors = {
        "large": torch.randn(3_000_000) * torch.linspace(1, 9, 3_000_000),
        "offset": torch.randn(1000, dtype=torch.float64) + 1e9,
        "holes": torch.tensor([1, math.nan, -math.inf, 4, math.inf, -2]).half(),
        "integers": torch.arange(-5, 100),
        "complex": torch.randn(50, dtype=torch.complex128),
    }
    for found in statedict.json("inspect", save(tensors), "--stats")["tensors"]:
        tensor = tensors[found["name"]]
        values = tensor.abs() if tensor.is_complex() else tensor.double()
        finite = values[values.isfinite()]
        expected = {key: getattr(finite, key)().item() for key in ("min", "max", "mean", "std")}
        expected |= {"nan": values.isnan().sum().item(), "inf": values.isinf().sum().item()}
        assert found["stats"] == pytest.approx(expected, rel=1e-7), found["name"]


def test_stats_of_extreme_and_degenerate_tensors(statedict, save):
    huge = torch.tensor([1e308, 1.5e308], dtype=torch.float64)
    path = save([huge, torch.tensor([math.nan]), torch.ones(1), torch.zeros(0)])
    stats = [t["stats"] for t in statedict.json("inspect", path, "--stats")["tensors"]]
    assert [s["mean"] for s in stats] == [pytest.approx(1.25e308), None, 1, None]
    assert [s["std"] for s in stats] == [pytest.approx(0.5e308 / 2**0.5), None, None, None]
    assert "1 NaN" in statedict("inspect", path, "--stats")


def test_selection_and_renaming(statedict, run_file):
    options = ["--key", "model", "--include", r"layers\.[0,1]\.0", "--include", "head"]
    options += ["--exclude", "bias", "--remap", r"layers\.(\d)\.0", "fc$1", "--remap", "^head.", ""]
    expected = ["fc0.weight", "fc1.weight", "weight"]
    assert names(statedict.json("inspect", run_file, *options)) == expected
    assert names(statedict.json("inspect", *options, run_file)) == expected
    assert "epoch" in statedict.error("inspect", run_file, "--key", "modle")
    assert "(" in statedict.error("inspect", run_file, "--include", "(")
    assert "{}" not in statedict("inspect", run_file, "--include", "nothing")
    assert "hf://" not in statedict.error("inspect", "absent/model.pt")


def test_show_prints_tensors_and_values(statedict, save, run_file):
    assert statedict("show", save(torch.arange(6).view(2, 3).t(), "bare.pt")) == (
        "int64 [3, 2]\n[[0, 3],\n [1, 4],\n [2, 5]]\n"
    )
    path = save({"x": torch.tensor([1 / 3]), "yaml": "a: 1\nb: 2\n"}, "mixed.pt")
    assert statedict("show", path, "--digits", 7) == "float32 [1]\n[0.3333333]\n"
    assert statedict("show", path, "yaml") == "a: 1\nb: 2\n"
    assert statedict("show", run_file, "epoch") == "4\n"
    assert "lr 0.001" in squeezed(statedict("show", run_file, "args"))
    assert "model.embed.weight" in statedict.error("show", run_file)
    assert "nothing" in statedict.error("show", run_file, "nothing")


def test_show_reads_only_what_it_shows(statedict, save):
    path = save({"huge": torch.ones(1).expand(2**25, 2**25), "long": torch.arange(2000)})
    assert "[1., 1., 1., ..., 1., 1., 1.]" in statedict("show", path, "huge")
    assert "expanded_bytes" in statedict.error("show", path, "huge", "--all")
    assert re.findall(r"\d+", statedict("show", path, "long", "--all"))[2:] == [
        str(i) for i in range(2000)
    ]


def test_verify_says_whether_there_were_checksums(statedict, save):
    tensors = {"w": torch.randn(300), "huge": torch.ones(1).expand(2**25, 2**25)}
    assert "all checksums match" in statedict("verify", save(tensors))
    assert "not checked" in statedict("verify", save(tensors), "--no-verify")
    legacy = save(tensors, _use_new_zipfile_serialization=False)
    assert "no checksums" in statedict("verify", legacy)


@pytest.mark.parametrize("words", ["verify", "show", "inspect --stats", "inspect --checksums"])
def test_every_read_checks_the_checksum(statedict, save, words):
    weight = torch.randn(5000)
    path = save({"w": weight})
    damage(path, weight[2000:2010])
    assert re.search("w.*checksum.*--no-verify", statedict.error(*words.split(), path))
    statedict(*words.split(), path, "--no-verify")


def test_text_from_a_file_is_escaped(statedict, save, tmp_path):
    text = "a\x1b[2J\x9b\u202e\r"
    path = save({text: {text: torch.ones(1), "tied": text}})
    safetensors.torch.save_file({text: torch.ones(1)}, tmp_path / "s", metadata={text: text})
    outputs = [
        statedict("inspect", path),
        statedict("inspect", path, "--json"),
        statedict("inspect", tmp_path / "s"),
        statedict("show", path, text),
        statedict("show", path, f"{text}.tied"),
        statedict.error("show", path, "other"),
        statedict.error("show", path, "name", text),
    ]
    for output in outputs:
        assert output.replace("\n", "").isprintable(), output
    assert names(statedict.json("inspect", path)) == [f"{text}.{text}"]


def test_limits_can_be_changed(statedict, save):
    path = save([[[torch.ones(1)]]])
    assert "--limit depth=N" in statedict.error("inspect", path, "--limit", "depth=2")
    statedict("inspect", "--limit", "depth=20", "--limit", "names=1000", path)
    for setting in ("depth", "depth=-1", "height=3"):
        assert "expanded_bytes" in statedict.error("inspect", path, "--limit", setting)


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("", "no command"),
        ("insect x", "unknown command 'insect'"),
        ("inspect", "FILE"),
        ("inspect x --bogus", "--bogus"),
        ("inspect x y", "y; see"),
        ("inspect x --remap a", "--remap"),
        ("show x --digits many", "--digits"),
        ("verify absent.pt", "absent.pt"),
        ("inspect some-org/Model-0.5B", "write hf://some-org/Model-0.5B"),
    ],
)
def test_bad_arguments_get_one_line(statedict, words, phrase):
    (line,) = statedict.error(*words.split()).splitlines()
    assert phrase in line


def test_packages_that_only_their_own_loaders_read_are_refused_by_name(statedict, tmp_path):
    model = torch.nn.Linear(2, 3)
    with torch.package.PackageExporter(tmp_path / "package.pt") as package:
        package.extern("**")
        package.save_pickle("model", "model.pkl", model)
    assert "archive of torch.package" in statedict.error("inspect", tmp_path / "package.pt")


def test_help_and_version(statedict):
    assert re.fullmatch(r"statedict \d+\.\d+\.\d+\n", statedict("--version"))
    for command in ("inspect", "show", "verify"):
        assert command in statedict("--help")
        assert f"Examples:\n  statedict {command}" in statedict(command, "--help")


def test_a_failed_write_is_an_error(statedict, run_file, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))

    for words in (["inspect", run_file], ["--help"]):
        with open(tmp_path / "out", "w") as out:
            message = statedict.error(*words, stdout=out, preexec_fn=limit_file_size)
        assert "standard output" in message


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal(statedict, save, no_color, coloured):
    reader, writer = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": no_color}
    statedict("verify", save(torch.ones(1)), stdout=writer, env=environment)
    output = os.read(reader, 4096)
    os.close(reader)
    os.close(writer)
    assert b"checksums match" in output
    assert (b"\x1b[" in output) == coloured


def test_help_takes_a_command(statedict):
    assert statedict("help", "convert") == statedict("convert", "--help")
    assert statedict("help") == statedict("--help")
    assert "unknown command 'convrt'; did you mean 'convert'?" in statedict.error("help", "convrt")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int16, torch.float64])
def test_statistics_of_long_tensors(statedict, tmp_path, dtype):
    torch.manual_seed(0)
    tensors = {
        f"t{n}": (torch.randn(n) * 30 + mean).to(dtype)
        for n, mean in [(17, 0), (4099, 900), (700_001, -900)]
    }
    if dtype.is_floating_point:
        tensors["t700001"][[0, 5000, -1]] = torch.tensor(
            [torch.nan, torch.inf, torch.nan], dtype=dtype
        )
    torch.save(tensors, tmp_path / "x.pt")
    for listed in statedict.json("inspect", tmp_path / "x.pt", "--stats")["tensors"]:
        values = tensors[listed["name"]].double()
        finite = values[values.isfinite()]
        expected = {name: getattr(finite, name)().item() for name in ("min", "max", "mean", "std")}
        expected |= {"nan": values.isnan().sum().item(), "inf": values.isinf().sum().item()}
        assert listed["stats"] == pytest.approx(expected, rel=1e-11)
