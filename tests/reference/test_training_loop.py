"""load_into, save_async and CheckpointFolder, as a training loop uses them."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from package_checks import failure

import statedict as sd


def run_script(build, folder, text):
    environment = os.environ | {"PYTHONPATH": str(build / "python")}
    return subprocess.check_output(
        [sys.executable, "-c", text], cwd=folder, env=environment, text=True, timeout=200
    )


def test_load_into_writes_in_place_and_finds_the_root(net, saved):
    wanted = {name: tensor + 1 for name, tensor in net.state_dict().items()}
    path = saved({"model": {f"module.{name}": t for name, t in wanted.items()}, "epoch": 1})
    net[0].weight.data = net[0].weight.data.t().contiguous().t().double()
    address, stale = net[0].weight.data_ptr(), net[0].weight.square().sum()
    report = sd.load_into(net, path)
    assert (report.top_level_key, report.applied) == ("model", list(wanted))
    assert net[0].weight.data_ptr() == address
    torch.testing.assert_close(dict(net.state_dict()), wanted, check_dtype=False)
    with pytest.raises(RuntimeError, match="inplace"):
        stale.backward()


def test_load_into_is_all_or_nothing(tmp_path):
    fields = {"a": np.zeros(9000, "f4"), "inner": [torch.zeros(2, dtype=torch.cfloat).conj()]}
    data = bytearray(sd.to_bytes({"a": torch.ones(9000), "inner.0": torch.tensor([1j, 2])}))
    assert "b" in str(failure("mismatch", sd.load_into, fields | {"b": torch.zeros(1)}, data))
    data[9000] ^= 1
    failure("checksum", sd.load_into, fields, data)
    assert not fields["a"].any() and not fields["inner"][0].any()
    data[9000] ^= 1
    assert sd.load_into(fields | {"b": torch.zeros(1)}, data, allow_partial=True).missing == ["b"]
    assert fields["a"].all() and fields["inner"][0].tolist() == [1j, 2]
    failure("mismatch", sd.load_into, empty := torch.nn.Linear(1, 1, device="meta"), data)
    assert empty.weight.is_meta


class Scaled(torch.nn.Linear):
    state = None

    def get_extra_state(self):
        return self.state

    def set_extra_state(self, state):
        self.state = state


@pytest.mark.parametrize("state", [{"scale": 8.0, "sizes": (1, 2)}, torch.ones(2), None, [1, 2]])
def test_load_into_restores_extra_state(saved, state):
    trained, model = (torch.nn.Sequential(Scaled(2, 2)) for _ in range(2))
    trained[0].state, model[0].state = state, "old"
    sd.load_into(model, saved({"model": trained.state_dict(), "step": 1}))
    assert repr(model[0].state) == repr(state) and model[0].weight.equal(trained[0].weight)


def test_load_into_refuses_extra_state_that_it_cannot_restore(saved):
    trained, model = Scaled(2, 2), Scaled(2, 2)
    trained.state, before = {"kind": torch.nn.ReLU}, model.weight.clone()
    path = saved(trained.state_dict())
    assert "ReLU" in str(failure("unsupported", sd.load_into, model, path))
    assert "_extra_state" in str(failure("mismatch", sd.load_into, torch.nn.Linear(2, 2), path))
    assert model.weight.equal(before)
    assert sd.load_into(model, path, exclude="_extra_state").skipped == ["_extra_state"]


def test_load_into_refuses_a_forgotten_bias(saved):
    model, path = torch.nn.Linear(2, 2, bias=False), saved(torch.nn.Linear(2, 2).state_dict())
    assert "bias" in str(failure("mismatch", sd.load_into, model, path))
    assert sd.load_into(model, path, allow_unused=True).unused == ["bias"]


def test_a_save_waits_only_for_background_saves_to_its_own_place(tmp_path):
    gate = threading.Event()
    slow = sd.save_async([np.ones(1)], tmp_path / "last.pt", where=lambda _: gate.wait(60))
    sd.save(1, tmp_path / "other.pt")
    assert not slow.done()
    threading.Timer(0.2, gate.set).start()
    sd.save(2, tmp_path / "." / "last.pt")
    slow.result()
    assert sd.load(tmp_path / "last.pt") == 2


def test_a_background_failure_that_nobody_asks_for_fails_the_program(build, tmp_path):
    script = "import statedict; statedict.save_async(1, 'absent/a.pt')"
    run_script(build, tmp_path, script + ".exception()")
    with pytest.raises(subprocess.CalledProcessError, match="status 1"):
        run_script(build, tmp_path, script)


def test_options_are_checked_at_the_call(tmp_path):
    path = tmp_path / "a.pt"
    for call in (sd.save, sd.save_async):
        with pytest.raises(TypeError, match="'precison'; did you mean 'precision'"):
            call(1, path, precison="float16")
        with pytest.raises(TypeError, match="remap cannot be"):
            call(1, path, remap=("ab", "cd"))
        failure("invalid_argument", call, 1, path, format="safetensor")
    for call in (sd.open, sd.load):
        with pytest.raises(TypeError, match="allow_partial"):
            call(path, allow_partial=True)
    assert not path.exists()


def test_save_async_saves_the_moment_of_its_call(tmp_path, caplog):
    state = {"w": torch.zeros(2, 3, 4, 5).to(memory_format=torch.channels_last), "log": []}
    futures = []
    for step in range(5):
        futures.append(sd.save_async(state, tmp_path / f"{step}.pt"))
        state["w"] += 1
        state["log"].append(step)
    for step, future in enumerate(futures):
        found = torch.load(future.result()[0])
        assert found["w"].eq(step).all() and found["log"] == list(range(step))
        assert found["w"].stride() == state["w"].stride()
    assert sd.save_async(state, tmp_path / "absent/a.pt").exception().kind == "io"
    sd.save_async(None, tmp_path / "last.pt").result()
    assert "failed" in caplog.text


def test_save_async_finishes_before_the_interpreter_exits(build, tmp_path):
    script = "import numpy, statedict\n"
    script += "for name in 'abc': statedict.save_async(numpy.ones(10**7), name + '.pt')"
    run_script(build, tmp_path, script)
    assert sd.load(tmp_path / "c.pt").sum() == 10**7


def test_a_folder_removes_only_what_it_wrote(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "stored/v2/step-000000001.pt", tmp_path)
    sd.save(0, tmp_path / "step-000000000.pt")
    folder = sd.CheckpointFolder(tmp_path, keep=2)
    assert sd.load(folder.latest()[1])["w"].tolist() == [1, 2]
    for step in (5, 10**10):
        folder.save(step, {"step": step})
    with pytest.warns(sd.NoteWarning, match="rollback.*step-10000000000.pt"):
        folder.save(6, {"step": 6})
    folder.save(7, {"step": 7})
    assert sorted(int(path.stem[5:]) for path in tmp_path.glob("step-*")) == [0, 6, 7, 10**10]
    assert torch.load(tmp_path / "step-000000007.pt") == {"step": 7}
    failure("unsupported", folder.save, 8, {"bad": object()})
    (tmp_path / "step-000000007.pt").write_bytes(b"")
    with pytest.warns(sd.NoteWarning, match="step-000000007.pt is passed over"):
        assert folder.latest()[0] == 6


def test_a_folder_replaces_only_its_own_or_a_damaged_file(tmp_path):
    torch.save("theirs", path := tmp_path / "step-000000005.pt")
    folder = sd.CheckpointFolder(tmp_path)
    assert path.name in str(failure("io", folder.save, 5, "ours"))
    assert torch.load(path) == "theirs"
    os.truncate(path, 100)
    for text in ("ours", "again"):
        folder.save(5, text)
        assert torch.load(path) == text


def test_the_keywords_of_torch_save_and_load_are_taken(tmp_path):
    path = tmp_path / "a.pt"
    sd.save(obj=1, f=path, pickle_protocol=4, _use_new_zipfile_serialization=False)
    assert torch.load(f=path) == sd.load(f=path) == sd.load(source=path) == 1
    assert sd.save_async(2, f=path).result() == sd.save(2, path=path) == [path]
    for call in (sd.load, lambda: sd.save(1), lambda: sd.save(1, path, f=path)):
        with pytest.raises(TypeError, match="give the file once"):
            call()
    with path.open("wb") as file, pytest.raises(TypeError, match="takes a path"):
        sd.save_async(1, file)


KILLED = """
import os, random, signal, time, torch, statedict
torch.set_num_threads(1)

def train(name, steps):
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.Dropout(), torch.nn.Linear(256, 1))
    adam, folder, step = torch.optim.AdamW(net.parameters()), statedict.CheckpointFolder(name, 2), 0
    if latest := folder.latest():
        step, file = latest
        statedict.load_into(net, file)
        adam.load_state_dict(statedict.load(file["adam"]))
        torch.set_rng_state(statedict.load(file["rng"]))
    for step in range(step + 1, steps + 1):
        adam.zero_grad()
        net(torch.randn(8, 64)).square().mean().backward()
        adam.step()
        folder.save(step, {"net": net, "adam": adam, "rng": torch.get_rng_state()})

def newest(name):
    return statedict.CheckpointFolder(name).latest()[0]

train("killed", 1)
random.seed(0)
for _ in range(50):
    before = newest("killed")
    if (child := os.fork()) == 0:
        train("killed", 10**6)
    while max(os.listdir("killed")) <= f"step-{before:09}.pt":
        time.sleep(0.001)
    time.sleep(random.uniform(0, 0.01))
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
last = newest("killed") + 2
train("killed", last)
train("whole", last)
print(f"step-{last:09}.pt", end="")
"""


def test_a_run_that_is_killed_fifty_times_ends_as_one_that_never_stopped(build, tmp_path):
    name = run_script(build, tmp_path, KILLED)
    assert int(name[5:-3]) > 50
    assert (tmp_path / "killed" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert len(list((tmp_path / "killed").glob("step-*"))) == 2


def test_the_checks_for_a_gpu_pass_on_the_cpu(build, tmp_path):
    check = Path(__file__).parents[1] / "gpu" / "check.py"
    run_script(build, tmp_path, f"import sys; sys.argv[1:] = ['cpu']\n{check.read_text()}")
