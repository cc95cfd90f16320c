"""The command as built for another system, which $STATEDICT_FOREIGN runs, beside this system's."""

import os
import shutil
import subprocess

import pytest
import torch


@pytest.fixture
def foreign(statedict, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return type(statedict)(os.environ["STATEDICT_FOREIGN"])


@pytest.fixture
def source(tmp_path):
    torch.manual_seed(0)
    weight = torch.randn(700, 1024)
    model = {"fc.weight": weight, "tied.weight": weight, "t": torch.randn(300, 512).t()}
    model |= {"fc.bias": torch.randn(700), "ids": torch.arange(5), "h": torch.randn(64).half()}
    model |= {
        f"bn.{name}": torch.rand(700) for name in ("weight", "bias", "running_mean", "running_var")
    }
    torch.save(model, tmp_path / "in.pt")
    return model


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    "arguments",
    [
        "convert in.pt {}/x.pt",
        "convert in.pt {}/x.safetensors --dtype bfloat16 --transpose weight$ --exclude bn",
        "convert in.pt {}/x.safetensors --dtype float16 --max-shard-size 1MB",
        "convert in.pt {}/x.pt --dtype float8_e4m3fn --max-shard-size 500KB",
        "convert in.pt {}/x.npz --remap bn norm",
        "convert in.pt {}/x.gguf --quantize fc.weight Q8_0 --quantize tied Q4_0",
        "convert in.pt {}/x.pt --fold-batch-norm fc bn --quantize fc.weight$ int8",
        "convert in.pt {}/ --format distributed",
        "average in.pt in.pt --weights 1,2 -o {}/x.pt",
        "embed in.pt --name w -o {}",
    ],
)
@pytest.mark.usefixtures("source")
def test_it_writes_the_same_bytes(statedict, foreign, tmp_path, arguments):
    for folder, command in (("here", statedict), ("there", foreign)):
        (tmp_path / folder).mkdir()
        for _ in range(2):  # The second save replaces the first.
            again = [] if arguments.startswith("embed") else ["--force"]
            command(*arguments.format(folder).split(), *again)
    here, there = files_in(tmp_path / "here"), files_in(tmp_path / "there")
    assert here.keys() == there.keys() != set()
    assert [name for name in here if here[name] != there[name]] == []


@pytest.mark.usefixtures("source")
def test_unicode_and_long_paths(foreign, tmp_path):
    folder = "/".join(["重み 😀", *["d" * 100] * 4])
    for size in ("1MB", "1MB", "1GB"):
        assert "重み" in foreign(
            "convert", "in.pt", f"{folder}/é.pt", "--max-shard-size", size, "--force"
        )
        foreign("diff", "in.pt", folder)
        assert "all checksums match" in foreign("verify", "重み 😀")
    assert [path.name for path in (tmp_path / folder).iterdir()] == ["é.pt"]


def test_a_file_replaces_itself_while_it_is_open(foreign, source, tmp_path):
    foreign("convert", "in.pt", "in.pt", "--include", "ids", "--force")
    assert torch.equal(torch.load("in.pt")["ids"], source["ids"])
    assert [path.name for path in tmp_path.iterdir()] == ["in.pt"]


def test_pipes_pass_bytes_unchanged(statedict, foreign, source, tmp_path):
    data = (tmp_path / "in.pt").read_bytes()
    here, there = (
        subprocess.run(
            [path, "convert", "-", "-"], input=data, capture_output=True, check=True
        ).stdout
        for path in (statedict.path, foreign.path)
    )
    assert len(here) > source["fc.weight"].nbytes
    assert here == there


def test_a_file_over_4_gib(statedict, foreign, tmp_path):
    large = torch.arange(251, dtype=torch.uint8).expand(17_200_000, 251)
    torch.save({"large": large, "after": torch.arange(3)}, "in.pt")
    limit = ["--limit", f"expanded_bytes={2**34}"]
    try:
        foreign("convert", "in.pt", "large.safetensors", "--no-sync", *limit)
        assert (tmp_path / "large.safetensors").stat().st_size > 2**32
        foreign("convert", "large.safetensors", "large.pt", "--no-sync")
        statedict("diff", "large.pt", "in.pt", *limit)
        assert "[0, 1, 2]" in foreign("show", "large.pt", "after")
    finally:
        shutil.rmtree(tmp_path)
