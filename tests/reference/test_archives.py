"""An archive around a checkpoint of several files opens as its folder would."""

import shutil
import tarfile
import zipfile

import pytest
import torch


def tensors(statedict, path):
    listing = statedict.json("inspect", path, "--checksums")
    return {t["name"]: (t["dtype"], t["shape"], t["crc32"]) for t in listing["tensors"]}


def pack(folder, path, inside):
    if path.suffix == ".tar":
        with tarfile.open(path, "w") as archive:
            archive.add(folder, inside)
        return path
    method = zipfile.ZIP_DEFLATED if "deflated" in path.name else zipfile.ZIP_STORED
    with zipfile.ZipFile(path, "w", method) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, f"{inside}/{file.relative_to(folder)}")
    return path


@pytest.mark.parametrize("inside", [".", "run/step-1"])
@pytest.mark.parametrize("archive", ["a.tar", "stored.zip", "deflated.zip"])
@pytest.mark.parametrize(
    "name",
    [
        "formats/good/sharded_safetensors",
        "formats/good/sharded_pytorch",
        "distributed/good/ranks",
        "distributed/good/no_collectives",
        "distributed/good/safetensors",
    ],
)
def test_an_archive_opens_as_its_folder(statedict, build, tmp_path, name, archive, inside):
    folder = build / "fixtures" / name
    packed = pack(folder, tmp_path / archive, inside)
    assert tensors(statedict, packed) == tensors(statedict, folder) != {}
    assert (
        statedict.json("inspect", packed)["format"] == statedict.json("inspect", folder)["format"]
    )


def test_folders_and_files_of_one_archive_are_subtrees(statedict, build, good, tmp_path):
    root = tmp_path / "run"
    shutil.copytree(good / "sharded_safetensors", root)
    shutil.copytree(build / "fixtures/distributed/good/small", root / "step.5")
    (root / "extra").mkdir()
    torch.save({"w": torch.ones(1)}, root / "extra/ema.pt")
    expected = {f"model.{name}" for name in tensors(statedict, good / "sharded_safetensors")}
    found = tensors(statedict, pack(root, tmp_path / "a.tar", "run"))
    assert set(found) == expected | {"step.5.w", "extra/ema.w"}


@pytest.mark.parametrize("archive", ["a.tar", "deflated.zip"])
def test_an_archive_of_a_trainers_folder_opens_as_the_model(statedict, tmp_path, archive):
    (root := tmp_path / "run/checkpoint-5").mkdir(parents=True)
    for size, folder in enumerate([root, root.parent]):
        torch.save({"w": torch.ones(size + 1)}, folder / "pytorch_model.bin")
        torch.save({"moment": torch.ones(1)}, folder / "optimizer.pt")
        (folder / "config.json").write_text("{}")
    found = tensors(statedict, pack(root.parent, tmp_path / archive, "run"))
    assert found == tensors(statedict, root.parent / "pytorch_model.bin")


def test_a_missing_or_damaged_shard_in_an_archive_is_named(statedict, good, tmp_path):
    folder = shutil.copytree(good / "sharded_safetensors", tmp_path / "m")
    shard = folder / "model-00002-of-00003.safetensors"
    packed = pack(folder, tmp_path / "a.zip", "m")
    data = bytearray(packed.read_bytes())
    data[data.index(shard.read_bytes()) + shard.stat().st_size - 1] ^= 1
    packed.write_bytes(data)
    assert shard.name in statedict.error("inspect", packed)
    shard.unlink()
    assert shard.name in statedict.error("inspect", pack(folder, tmp_path / "a.tar", "m"))
