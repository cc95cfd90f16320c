"""Checkpoints of several ranks, between PyTorch's and MPI's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import ranks
import torch
import torch.distributed.checkpoint as dcp
from package_checks import failure
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.tensor import DTensor, Shard, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

import statedict as sd

pytestmark = pytest.mark.filterwarnings("ignore")
STORED = Path(__file__).parents[1] / "stored"


def on_ranks(*words):
    subprocess.run(
        [sys.executable, "-W", "ignore", ranks.__file__, *map(str, words)], check=True, timeout=200
    )


def test_the_ranks_own_files_open_as_one(tmp_path):
    on_ranks("save_pieces", 4, tmp_path)
    expected = dict.fromkeys(["d0", "d1", "d2", "sharded"], ranks.WHOLE)
    expected |= {"net": ranks.make_net().state_dict(), "epoch": 3}
    torch.testing.assert_close(sd.load(tmp_path), expected, rtol=0, atol=0)
    assert any("one rank's" in note for note in sd.open(tmp_path / "model_rank_1.pt").notes)
    for rank in (3, 0, 1):
        (tmp_path / f"model_rank_{rank}.pt").unlink()
        assert f"rank {rank}" in str(failure("io", sd.open, tmp_path))


def save_halves(folder, name, steps=(100, 100)):
    for rank, step in enumerate(steps):
        torch.distributed.init_process_group("fake", rank=rank, world_size=2, store=FakeStore())
        try:
            own = torch.arange(4.0).chunk(2)[rank].clone()
            half = DTensor.from_local(own, init_device_mesh("cpu", (2,)), [Shard(0)])
            torch.save({"w": half, "step": step, "lr": 0.1}, folder / name.format(rank))
        finally:
            torch.distributed.destroy_process_group()


@pytest.mark.parametrize("name", ["model_{}.pt", "model-{}-of-2.pt", "v2_model_{}_step100.pt"])
@pytest.mark.parametrize("lost", [0, 1])
def test_the_rank_is_the_number_that_varies(tmp_path, name, lost):
    save_halves(tmp_path, name)
    assert sd.load(tmp_path)["w"].tolist() == [0, 1, 2, 3]
    assert not sd.open(tmp_path).notes
    (tmp_path / name.format(lost)).unlink()
    assert str(failure("io", sd.open, tmp_path)).endswith(f"no file for rank {lost}")


def test_numbered_files_without_shards_are_no_ranks(tmp_path):
    torch.save({"step": 100}, tmp_path / "step_100.pt")
    assert sd.load(tmp_path) == {"step": 100}
    torch.save({"step": 200}, tmp_path / "step_200.pt")
    assert "several checkpoints" in str(failure("unsupported", sd.open, tmp_path))


def test_files_of_different_saves_get_a_note(tmp_path):
    save_halves(tmp_path, "model_rank_{}.pt", steps=(200, 100))
    (note,) = sd.open(tmp_path).notes
    assert "differ among the ranks" in note and note.endswith(": step")


def test_empty_dicts_are_hidden_from_pytorch_and_kept_for_us(tmp_path):
    def state(rate):
        sgd = torch.optim.SGD(torch.nn.Linear(2, 2).parameters(), rate)
        return {"scaler": {}, "sgd": sgd.state_dict()}

    sd.save(state(0.1), tmp_path / "out", format="pytorch-distributed")
    dcp.load(found := state(0.5), checkpoint_id=tmp_path / "out")
    assert found == sd.load(tmp_path / "out") == state(0.1)
    sd.save(tree := {"list": [{}, {"a": 1}, {}]}, tmp_path / "out", format="pytorch-distributed")
    assert sd.load(tmp_path / "out") == tree


def a_run():
    adam = torch.optim.Adam((net := ranks.make_net()).parameters(), lr=0.1)
    for _ in range(3):
        ranks.train(net, adam)
    return net, adam, {"model": net.state_dict(), "optimizer": adam.state_dict()}


def test_pytorch_reads_a_converted_folder(statedict, saved, tmp_path):
    run = a_run()[2] | {"lists": [[torch.ones(0, 2)], 1], "turned": ranks.WHOLE.t().bfloat16()}
    for more in ([], ["--force"]):
        statedict("convert", saved(run), out := tmp_path / "out", "--format", "distributed", *more)
        assert sorted(os.listdir(out)) == [".metadata", "__0_0.distcp"]
    assert "exists" in statedict.error("convert", saved(run), out, "--format", "distributed")
    statedict("diff", out, saved(run), "--rtol", 0, "--atol", 0)
    dcp.save(run, checkpoint_id=tmp_path / "theirs")
    for name in ("out", "theirs"):
        dcp_to_torch_save(tmp_path / name, tmp_path / f"{name}.pt")
    statedict("diff", tmp_path / "out.pt", tmp_path / "theirs.pt", "--rtol", 0, "--atol", 0)
    assert sd.load(STORED / "v2/distributed")["model"]["w"].tolist() == [1, 2]


def test_a_run_goes_from_two_ranks_to_three_and_to_fsdp2(build, statedict, saved, tmp_path):
    if not (program := build / "tests/mpi/mpi_relay").exists():
        pytest.skip("there is no MPI")

    def relay(count, *words):
        local = "--mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo --mca plm isolated"
        local += " --mca oob_tcp_if_include lo --oversubscribe --allow-run-as-root"
        command = ["mpiexec", *local.split(), "-n", str(count), program, *words]
        return subprocess.run(command, cwd=tmp_path, timeout=100, check=False).returncode

    net, adam, run = a_run()
    assert relay(2, saved(run), "two") == relay(3, "two", "three") == 0
    sd.save(run, tmp_path / "other.pt", transforms=sd.transform.apply("weight", torch.neg))
    assert relay(3, "other.pt", "three", "die") != 0
    statedict("diff", tmp_path / "three", saved(run), "--rtol", 0, "--atol", 0)
    assert relay(2, "other.pt", "three") == 0
    assert len(os.listdir(tmp_path / "three")) == 3
    on_ranks("resume", 2, tmp_path)
    ranks.train(net, adam)
    torch.testing.assert_close(torch.load(tmp_path / "resumed.pt"), dict(net.state_dict()))
