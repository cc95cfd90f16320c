"""Digests, deltas and stored channels, from Python and the command."""

import copy
import json
import struct

import numpy as np
import pytest
import safetensors
import torch
import torch.distributed.checkpoint as dcp
import xxhash
import zstandard
from package_checks import assert_same, failure
from servers import KEY, S3, SECRET, Web
from torch.distributed.checkpoint._extension import ZStandard

import statedict as sd
from statedict import _devices

CHUNK = 256 << 10


def versions():
    torch.manual_seed(0)
    old = {"w": torch.randn(400, 400).bfloat16(), "b": torch.randn(300), "gone": torch.ones(2)}
    new = {"w": old["w"].clone(), "b": torch.randn(300), "step": 7}
    new["w"].view(torch.int16).view(-1)[::101] -= 2
    return old, new


def raw(tensor):
    return tensor.view(torch.uint8).numpy().tobytes()


def documented_digest(tree):
    def sized(data):
        return struct.pack("<Q", len(data)) + data

    def item(name, value):
        if isinstance(value, int):
            return sized(name.encode()) + b"i" + sized(value.to_bytes(1, "little", signed=True))
        kind, data = f"{str(value.dtype)[6:]}{list(value.shape)}", raw(value)
        hashes = (xxhash.xxh3_128_digest(data[at:][:CHUNK]) for at in range(0, len(data), CHUNK))
        return sized(name.encode()) + b"t" + sized(kind.encode()) + b"".join(hashes)

    items = sorted(xxhash.xxh3_128_digest(item(*pair)) for pair in tree.items())
    return xxhash.xxh3_128_hexdigest(b"".join(items))


def documented_reader(path, base):
    """It follows docs/stored-formats.md, with none of our code."""
    with safetensors.safe_open(path, "np") as file:
        streams = {name: file.get_tensor(name).tobytes() for name in file.keys()}  # noqa: SIM118
    sizes = list(np.frombuffer(zstandard.decompress(streams["sizes"]), "<u4"))
    data = bytearray(streams["data"])

    def take(count):
        taken, data[:count] = data[:count], b""
        return bytes(taken)

    def number():
        low = take(1)[0]
        return low if low < 128 else low - 128 + 128 * number()

    def words(planes, count):
        total = np.zeros(count, np.uint64)
        for plane in range(planes):
            stored = take(number()) or bytes(count)
            stored = stored if len(stored) == count else zstandard.decompress(stored)
            total |= np.frombuffer(stored, np.uint8).astype(np.uint64) << np.uint64(8 * plane)
        return total

    tensors = json.loads(zstandard.decompress(streams["manifest"]))["tensors"]
    for name, (dtype, shape) in tensors.items():
        tensor = (
            base[name].clone() if name in base else torch.empty(shape, dtype=vars(torch)[dtype])
        )
        width = tensor.element_size()
        flat = tensor.view(-1).view(torch.uint8).numpy().view(f"<u{width}")
        for chunk in np.split(flat, range(CHUNK // width, len(flat), CHUNK // width)):
            if (size := sizes.pop(0)) % 2:
                rotated = words(width, len(chunk)).astype(chunk.dtype)
                chunk[:] = rotated >> 1 | rotated << 8 * width - 1
            elif size:
                count = number()
                places, zigzag = np.cumsum(words(3, count) + 1) - 1, words(width, count)
                chunk[places] += (zigzag >> 1 ^ -(zigzag & 1)).astype(chunk.dtype)
        yield name, tensor


def test_other_programs_can_follow_the_documented_format(tmp_path):
    old, new = versions()
    sd.save(new, tmp_path / "step.delta", base=old)
    with safetensors.safe_open(tmp_path / "step.delta", "np") as file:
        assert file.metadata()["statedict.base"] == documented_digest(old)
        assert file.metadata()["statedict.digest"] == documented_digest(new)
    assert_same(dict(documented_reader(tmp_path / "step.delta", old)) | {"step": 7}, new)
    assert (tmp_path / "step.delta").stat().st_size < 3500


def test_the_command_goes_there_and_back(statedict, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old, new = versions()
    torch.save(old, "old.pt")
    torch.save(new, "new.pt")
    statedict("convert", "new.pt", "1.delta", "--base", "old.pt")
    statedict("convert", "old.pt", "2.delta", "--base", "old.pt", "--base", "1.delta")
    statedict("convert", "1.delta", "back.pt", "--base", "old.pt")
    assert_same(torch.load("back.pt"), new)
    lines = statedict("digest", "old.pt", "2.delta", "--base", "new.pt").splitlines()
    assert lines == [f"{documented_digest(old)}  {name}" for name in ("old.pt", "2.delta")]
    assert "all checksums match" in statedict("verify", "1.delta", "--base", "old.pt")
    assert "1.delta" in statedict.run("verify", ".").stderr
    message = statedict.error("inspect", "1.delta", "--base", "new.pt")
    assert documented_digest(old) in message and documented_digest(new) in message
    assert "only a delta" in statedict.error("convert", "new.pt", "x.pt", "--base", "old.pt")

    for version, name in enumerate(["old.pt", "new.pt"]):
        statedict("publish", name, "--to", "channel", "--version", version, "--dtype", "bfloat16")
    assert "not newer" in statedict.error("publish", "old.pt", "--to", "channel", "--version", 1)
    assert "all checksums match" in statedict("verify", "channel")
    assert_same(sd.load("channel"), new | {"b": new["b"].bfloat16()})


def test_python_types_ties_and_strides_travel(tmp_path):
    weight = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    plain = [None, (1, 2.5), {3: b"x"}, 2**70, -(2**63), float("inf"), "é\udc80", torch.int8, 1j]
    tree = {"a": weight, "b": weight, "plain": plain, "empty": {}, "none": torch.ones(0, 3)}
    sd.save(tree, tmp_path / "a.pt")
    sd.save(tree, tmp_path / "a.delta", base=tmp_path / "a.pt")
    back = sd.load(tmp_path / "a.delta", base=tree)
    assert_same(back, tree)
    assert back["a"].data_ptr() == back["b"].data_ptr() and back["a"].stride() == weight.stride()
    opened = sd.open(tmp_path / "a.delta", base=sd.open(tmp_path / "a.pt"))
    assert opened.digest() == sd.open(tmp_path / "a.pt").digest()


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_compressed_distributed_checkpoint_opens(tmp_path):
    state = {"w": torch.arange(3e5).reshape(300, -1), "epoch": 4}
    dcp.save(state, storage_writer=dcp.FileSystemWriter(tmp_path, _extensions=[ZStandard()]))
    assert_same(sd.load(tmp_path), state)
    data = (file := next(tmp_path.glob("*.distcp"))).read_bytes()
    file.write_bytes(data[:2000] + bytes(2000) + data[4000:])
    with pytest.raises(sd.Error, match=r"damaged|checksum|cut"):
        sd.load(tmp_path)


def nudge(net):
    with torch.no_grad():
        for tensor in net.parameters():
            tensor.view(-1)[0] += 1


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("kind", ["threads", "shared", "stored"])
def test_update_fills_a_module_on_every_channel(kind, on_device, net, tmp_path, monkeypatch):
    monkeypatch.setattr(_devices, "is_on_host", lambda _: not on_device)
    name = tmp_path.name + str(id(net))
    make = {
        "shared": lambda: sd.Channel.shared(name),
        "stored": lambda: sd.Channel.stored(tmp_path),
    }
    channel = make.get(kind, sd.Channel)()
    subscriber, actor = channel.subscribe(), copy.deepcopy(net)
    assert subscriber.update(into=actor, timeout=0.01) is None
    address = actor[0].weight.data_ptr()
    for version in range(3):
        nudge(net)
        channel.publish({"model": net, "step": version}, version)
        failure("mismatch", subscriber.update, into=torch.nn.Linear(1, 1))
        assert subscriber.update(into=actor) == version
        assert_same(actor.state_dict(), net.state_dict())
    assert subscriber.update(into=actor) is None and actor[0].weight.data_ptr() == address
    sd.Channel.remove(name)


def test_a_bucket_holds_a_channel_that_a_web_server_serves(no_accounts, net):
    with S3() as s3, Web() as web:
        no_accounts.setenv("AWS_ENDPOINT_URL", s3.url)
        no_accounts.setenv("AWS_EC2_METADATA_DISABLED", "true")
        no_accounts.setenv("AWS_ACCESS_KEY_ID", KEY)
        no_accounts.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        web.files = s3.files
        subscriber = sd.Channel.stored(f"{web.url}/run").subscribe()
        assert subscriber.update() is None
        for version in range(5):
            nudge(net)
            stale = dict(s3.files)
            sd.Channel.stored("s3://b/run", whole_every=2).publish(net, version)
            assert subscriber.update()[0] == version
        assert_same(sd.load("s3://b/run"), dict(net.state_dict()))
        assert_same(sd.load(f"{web.url}/run/statedict.channel"), dict(net.state_dict()))
        assert not [name for name in s3.files if "version-000000001" in name]
        web.files = stale  # As a cache may have it.
        assert subscriber.update() is None
        web.fault = lambda _: (403, {}, b"")
        failure("io", subscriber.update)

        def come_between(request):
            if request.method == "PUT" and request.path.endswith(".channel"):
                s3.files["run/statedict.channel"] += b" "

        s3.fault = come_between
        error = failure("invalid_argument", sd.Channel.stored("s3://b/run").publish, net, 5)
        assert "another publisher" in str(error)
