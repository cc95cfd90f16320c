"""Checkpoints of several ranks, between PyTorch's and MPI's."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import ranks
import torch
import torch.distributed.checkpoint as dcp
from package_checks import failure
from safetensors.torch import save_file
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.tensor import DTensor, Replicate, Shard, init_device_mesh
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


def on_each_rank(save):
    for rank in range(2):
        torch.distributed.init_process_group("fake", rank=rank, world_size=2, store=FakeStore())
        try:
            save(rank, init_device_mesh("cpu", (2,)))
        finally:
            torch.distributed.destroy_process_group()


def save_halves(folder, name, own=lambda rank, mesh: {}, **options):
    def save(rank, mesh):
        half = DTensor.from_local(torch.arange(4.0).chunk(2)[rank].clone(), mesh, [Shard(0)])
        state = {"w": half, "step": 100, "lr": 0.1} | own(rank, mesh)
        torch.save(state, folder / name.format(rank), **options)

    on_each_rank(save)


def flip_a_bit(file, tensor):
    data = bytearray(file.read_bytes())
    data[data.index(tensor.numpy().tobytes())] ^= 1
    file.write_bytes(data)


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


@pytest.mark.parametrize(
    "own",
    [
        lambda rank: {"step": rank},
        lambda rank: {"trainer": {"global_steps": 100 + rank}},
        lambda rank: {"state": {0: {"step": torch.tensor(5.0 + rank)}}},
        lambda rank: {"lr": 0.1 + rank},
        lambda rank: {"tokens_seen": 7 + rank},
    ],
)
def test_files_of_different_saves_are_not_joined(tmp_path, own):
    save_halves(tmp_path, "model_rank_{}.pt", lambda rank, _: own(rank))
    assert "different saves" in str(failure("corrupt", sd.open, tmp_path))


def test_replicas_that_differ_are_unreadable(tmp_path):
    def own(rank, mesh):
        return {"norm": DTensor.from_local(torch.ones(2) + rank, mesh, [Replicate()])}

    save_halves(tmp_path, "model_rank_{}.pt", own)
    assert "copies of it differ" in str(failure("corrupt", sd.load, tmp_path))


@pytest.mark.parametrize("has_checksums", [True, False])
def test_what_differs_among_the_ranks_is_a_list_by_rank(tmp_path, has_checksums):
    def own(rank, _):
        values = {"expert": torch.ones(2) + rank, "norm": torch.ones(2), "rank": rank}
        return values | {"loader": {"offset": 8 * rank}} | ({"last": "yes"} if rank else {})

    save_halves(tmp_path, "model_rank_{}.pt", own, _use_new_zipfile_serialization=has_checksums)
    found = sd.load(tmp_path)
    assert [one.tolist() for one in found["expert"]] == [[1, 1], [2, 2]]
    assert found["norm"].tolist() == [1, 1]
    assert (found["rank"], found["loader"], found["last"]) == ([0, 1], {"offset": [0, 8]}, "yes")


@pytest.mark.parametrize("damaged", [[0], [0, 1]])
def test_a_damaged_set_of_files_is_not_passed_over(tmp_path, damaged):
    for name in ("model", "optim"):
        save_halves(tmp_path, name + "_rank_{}.pt")
    assert list(sd.load(tmp_path)) == ["model", "optim"]
    for rank in damaged:
        os.truncate(tmp_path / f"optim_rank_{rank}.pt", 100)
    assert "optim_rank_0.pt" in str(failure("corrupt", sd.open, tmp_path))


def test_verify_reads_the_copies_of_every_rank(statedict, tmp_path):
    norm = torch.arange(500.0, 508.0)
    save_halves(tmp_path, "model_rank_{}.pt", lambda *_: {"norm": norm})
    assert "all checksums match" in statedict("verify", tmp_path)
    flip_a_bit(tmp_path / "model_rank_1.pt", norm)
    assert "model_rank_1.pt" in statedict.error("verify", tmp_path)


def test_zero_is_verified_whole_and_from_one_save(statedict, tmp_path):
    def save(rank, step):
        state = {"zero_stage": 2, "partition_count": [2]}
        state["single_partition_of_fp32_groups"] = [torch.arange(4.0) + 4 * rank]
        state["base_optimizer_state"] = {"state": {0: {"step": step, "exp_avg": moments}}}
        file = tmp_path / f"zero_pp_rank_{rank}_mp_rank_00_optim_states.pt"
        torch.save({"optimizer_state_dict": state}, file)
        return file

    moments = torch.arange(500.0, 504.0)
    torch.save({"param_shapes": [{"w": torch.Size([8])}]}, tmp_path / "mp_rank_00_model_states.pt")
    save(0, 3)
    flip_a_bit(save(1, 3), moments)
    assert sd.load(tmp_path)["model"]["w"].tolist() == list(range(8))
    assert "exp_avg" in statedict.error("verify", tmp_path)
    save(1, 2)
    assert "different saves" in str(failure("corrupt", sd.open, tmp_path))


def test_ranks_that_saved_without_collectives(statedict, tmp_path):
    def save(folder, steps):
        def state(rank):
            return {"norm": norm, "expert": torch.ones(1) + rank, "step": steps[rank]}

        on_each_rank(lambda r, _: dcp.save(state(r), checkpoint_id=folder, use_collectives=False))
        return folder

    norm = torch.arange(500.0, 508.0)
    found = sd.load(run := save(tmp_path / "run", [3, 3]))
    torch.testing.assert_close(
        found, {"norm": norm, "expert": [torch.ones(1), torch.ones(1) + 1], "step": 3}
    )
    statedict("verify", run)
    flip_a_bit(run / "__1_0.distcp", norm)
    assert "norm of rank 1" in statedict.error("verify", run)
    (run / "__1.metadata").unlink()
    assert "no __1.metadata" in str(failure("io", sd.open, run))
    assert "different saves" in str(failure("corrupt", sd.open, save(tmp_path / "mix", [3, 4])))


def test_slices_say_when_a_last_rank_could_be_missing(tmp_path):
    for rank, rows in enumerate(ranks.WHOLE.split(2)):
        places = json.dumps({"w": {"saved_offsets": [2 * rank, 0]}})
        last = tmp_path / f"shard-{rank + 1:05}-model-00001-of-00001.safetensors"
        save_file({"w": rows.clone()}, last, {"DCP_SHARDING_INFO": places})
    assert sd.load(tmp_path)["w"].equal(ranks.WHOLE)
    assert not sd.open(tmp_path).notes
    last.unlink()
    assert "just 2 ranks" in sd.open(tmp_path).notes[0]


def test_empty_dicts_are_hidden_from_pytorch_and_kept_for_us(tmp_path):
    def state(rate):
        sgd = torch.optim.SGD(torch.nn.Linear(2, 2).parameters(), rate)
        return {"scaler": {}, "sgd": sgd.state_dict()}

    sd.save(state(0.1), tmp_path / "out", format="pytorch-distributed")
    dcp.load(found := state(0.5), checkpoint_id=tmp_path / "out")
    assert found == sd.load(tmp_path / "out") == state(0.1)
    sd.save(tree := {"list": [{}, {"a": 1}, {}]}, tmp_path / "out", format="pytorch-distributed")
    assert sd.load(tmp_path / "out") == tree


def test_a_folder_keeps_requires_grad_and_arrays(tmp_path):
    state = {"w": torch.ones(2, requires_grad=True), "b": torch.ones(2), "a": np.arange(3)}
    sd.save(state, tmp_path / "out", format="pytorch-distributed")
    found = sd.load(tmp_path / "out")
    assert (found["w"].requires_grad, found["b"].requires_grad) == (True, False)
    np.testing.assert_array_equal(found["a"], state["a"], strict=True)
    assert type(found["a"]) is np.ndarray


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
