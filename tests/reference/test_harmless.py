"""A save harms nothing, and nothing crashes or hangs."""

import errno
import fcntl
import os
import resource
import signal
import stat
import struct
import subprocess
import sys
import threading

import pytest
import torch
from package_checks import failure

import statedict as sd

TENSORS = {f"t{i}": torch.full((256,), 1.0) for i in range(4)}
ACL = "system.posix_acl_access"
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as others")


def rights(file):
    status = file.stat()
    acl = os.getxattr(file, ACL) if ACL in os.listxattr(file) else None
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode), acl


def grant_another_user(file):
    """rw for the owner and one more user, and only r for the group, whose bits become the mask."""
    anyone = 2**32 - 1
    entries = [(1, 6, anyone), (2, 6, 5002), (4, 4, anyone), (16, 6, anyone), (32, 0, anyone)]
    try:
        os.setxattr(file, ACL, b"\2\0\0\0" + b"".join(struct.pack("<HHI", *e) for e in entries))
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        pytest.skip("the file system has no ACLs")


@pytest.mark.parametrize("prepare", [lambda file: file.chmod(0o600), grant_another_user])
def test_rights_carry_over_between_a_file_and_shards(tmp_path, prepare):
    (path,) = sd.save(TENSORS, tmp_path / "model.safetensors")
    if os.geteuid() == 0:
        os.chown(path, 5001, 5000)
    prepare(path)
    before = rights(path)
    for size in (0, 1024, 2048, 0):
        assert {rights(file) for file in sd.save(TENSORS, path, max_shard_size=size)} == {before}


@needs_root
def test_access_never_widens_when_the_group_cannot_be_kept(statedict, tmp_path):
    (path,) = sd.save(TENSORS, tmp_path / "a.pt")
    os.chown(path, 5001, 5000)
    path.chmod(0o664)
    # Without this capability, root is as any user who is not in the group.
    words = ["setpriv", "--bounding-set=-chown", statedict.path, "convert", path, path, "--force"]
    said = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    assert rights(path) == (0, 0, 0o644, None)
    assert "note: " in said


@needs_root
def test_a_mounted_file_gets_advice(statedict, tmp_path):
    (path,) = sd.save(TENSORS, tmp_path / "a.pt")
    if subprocess.run(["unshare", "-m", "true"], check=False).returncode != 0:
        pytest.skip("there are no mount namespaces")
    script = 'mount --bind "$1" "$1" && "$0" convert "$1" "$1" --force'
    words = ["unshare", "-m", "sh", "-c", script, statedict.path, path]
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert "mount" in result.stderr
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("target", ["/dev/null", "/proc/self/fd/1", "pipe"])
def test_a_link_to_a_device_or_descriptor_stays(statedict, saved, tmp_path, target):
    os.mkfifo(tmp_path / "pipe")
    (link := tmp_path / "out.pt").symlink_to(target)
    with (tmp_path / "captured").open("w") as captured:
        result = statedict.run("convert", saved(TENSORS), link, "--force", stdout=captured)
    assert result.returncode == 2
    assert link.is_symlink()


def test_names_that_cannot_work_are_refused_before_any_writing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url = "other://bucket/model.safetensors"
    assert "URL" in str(failure("unsupported", sd.save, TENSORS, url, max_shard_size=1024))
    assert "URL" in str(failure("unsupported", sd.open, url))
    (path,) = sd.save(TENSORS, "caf\udce9.safetensors")
    failure("invalid_argument", sd.save, TENSORS, path, max_shard_size=1024)
    assert os.listdir() == [str(path)]


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
def test_checksums_hold_while_another_thread_changes_the_tensor(tmp_path, name):
    tensor = torch.zeros(8_000_000)
    for _ in range(3):
        saver = threading.Thread(target=sd.save, args=({"w": tensor}, tmp_path / name))
        saver.start()
        while saver.is_alive():
            tensor += 1
        assert sd.load(tmp_path / name)["w"].shape == tensor.shape


def test_freed_storage_is_noticed_before_a_device_is_read(tmp_path):
    class OnDevice(torch.Tensor):
        is_cpu = False

        def cpu(self):
            raise AssertionError("it would read freed memory")

    tensor = torch.ones(1000).as_subclass(OnDevice)
    tensor.untyped_storage().resize_(0)
    assert "freed" in str(failure("unsupported", sd.save, {"w": tensor}, tmp_path / "a.pt"))


def test_a_write_lease_is_waited_for(statedict, saved):
    path = saved(TENSORS)
    with path.open("r+b") as holder:
        before = signal.signal(
            signal.SIGIO, lambda *_: fcntl.fcntl(holder, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        )
        try:
            fcntl.fcntl(holder, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            assert "all checksums match" in statedict("verify", path)
        finally:
            signal.signal(signal.SIGIO, before)


@pytest.mark.parametrize(
    "call",
    [
        "subscriber.update('numpy', timeout=1)",
        "sd.save(tree, path, durable=False)",
        "sd.load(path, 'numpy', where=lambda entry: True)",
        # In these, the threads are surely inside a Python function that we called.
        "sd.save([Module()], path)",
        "sd.save(tree, File())",
        "sd.load(path, 'numpy', where=pause)",
        "sd.load(path, 'numpy', transforms=[sd.transform.apply('.', pause)])",
    ],
)
def test_a_daemon_thread_in_a_call_lets_the_interpreter_exit(build, tmp_path, call):
    code = f"""
import numpy, statedict as sd, sys, threading, time
subscriber, path = sd.Channel().subscribe(), "a.pt"
sd.save(tree := [numpy.ones(10_000) for _ in range(300)], path)
def pause(result=None, sleep=time.sleep):
    sleep(0.15)
    return result
class Module:
    def state_dict(self): return pause(dict(w=tree[0]))
class File:
    def write(self, data): return pause(len(data))
def work():
    while True: {call}
for _ in range(3): threading.Thread(target=work, daemon=True).start()
class Slow:
    def __del__(self, sleep=time.sleep): sleep(0.2)
sys.slow = Slow()  # It delays the exit, while the threads wake.
time.sleep(0.1)
"""
    environment = os.environ | {"PYTHONPATH": str(build / "python")}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)


def test_diff_needs_little_memory_for_plain_values(statedict, saved):
    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (200 << 20, 200 << 20))

    path = saved({"w": torch.ones(2), "log": [{"step": i, "loss": i / 2} for i in range(100_000)]})
    assert "200001 names compared, all equal" in statedict("diff", path, path, preexec_fn=capped)
    assert statedict.peak("diff", path, path) < 135 * 2**20
