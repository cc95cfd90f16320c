"""DTensors on real ranks: saving, resuming on others, PyTorch's own checkpoints, and failures."""

import os
import warnings

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from package_checks import failure
from sharded_run import ended, new_state, run, start, step
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor import init_device_mesh as mesh_of

import statedict as sd


def folder_at(path):
    return sd.CheckpointFolder(path, group=dist.group.WORLD)


def first_half(layout, path):
    state = new_state(layout) | {"own": {7: dist.get_rank()}}
    for number in range(3):
        step(state, number)
    saving = folder_at(path / "run").save_async(3, state)
    draw, losses = torch.rand(1), [step(state, number) for number in range(3, 6)]
    torch.save((draw, losses), path / f"{dist.get_rank()}.pt")
    saving.result()


def second_half(layout, path, device="cpu"):
    state, rank = new_state(layout, 1, device) | {"own": {}}, dist.get_rank()
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert folder_at(path / "run").restore(state) == 3
    draw, losses = torch.load(path / f"{rank if (path / f'{rank}.pt').exists() else 0}.pt")
    is_new = not (path / f"{rank}.pt").exists()
    assert torch.rand(1).equal(draw) != is_new
    assert any("random state" in str(one.message) for one in said) == is_new
    assert state["own"] == {7: 0 if is_new else rank}
    assert [step(state, number) for number in range(3, 6)] == pytest.approx(losses, rel=1e-5)


def test_a_run_resumes_on_any_ranks_and_any_mesh(tmp_path):
    run(first_half, 2, tmp_path, "fsdp", tmp_path)
    for layout, size in [("plain", 1), ("fsdp", 3), ("tp", 2), ("fsdp+tp", 4), ("ddp", 2)]:
        run(second_half, size, tmp_path, layout, tmp_path)
    run(second_half, 3, tmp_path, "fsdp", tmp_path, "meta")


@pytest.mark.parametrize(("layout", "size"), [("fsdp+tp", 4), ("ddp", 2)])
def test_other_meshes_save(tmp_path, layout, size):
    run(first_half, size, tmp_path, layout, tmp_path)
    run(second_half, 2, tmp_path, "fsdp", tmp_path)


def with_pytorchs(path):
    def pytorchs(state):
        model, optimizer = get_state_dict(state["model"], state["optimizer"])
        return state | {"model": model, "optimizer": optimizer}

    trained, theirs, ours = (new_state(seed=seed) for seed in range(3))
    for number in range(3):
        step(trained, number)
    folder_at(path / "ours").save(3, trained)
    dcp.save(pytorchs(trained), checkpoint_id=path / "theirs/step-000000003")
    dcp.load(loaded := pytorchs(theirs), checkpoint_id=path / "ours/step-000000003")
    parts = {"model_state_dict": loaded["model"], "optim_state_dict": loaded["optimizer"]}
    set_state_dict(theirs["model"], theirs["optimizer"], **parts)
    with warnings.catch_warnings(action="ignore"):
        assert folder_at(path / "theirs").restore(ours) == 3
    for number in range(3, 6):
        assert step(trained, number) == step(ours, number) == step(theirs, number)


def test_pytorch_reads_our_steps_and_we_read_its(tmp_path):
    run(with_pytorchs, 2, tmp_path, tmp_path)


def parts_and_replicas(path):
    mesh, group = mesh_of("cpu", (2, 2)), dist.group.WORLD
    cuts = [(Shard(0), Shard(1)), (Shard(0), Shard(0)), (Replicate(), Shard(1)), (Replicate(),) * 2]
    wholes = [torch.arange(3e5).view(3, -1) + i for i in range(4)]

    def sharded(tensors, order):
        return {f"t{i}": distribute_tensor(t, mesh, order[i]) for i, t in enumerate(tensors)}

    files = sd.save(state := sharded(wholes, cuts), path / "all", group=group)
    assert sum(file.stat().st_size for file in files) < 1.02 * sum(t.nbytes for t in wholes)
    sd.load_into(other := sharded([t * 0 for t in wholes], cuts[::-1]), path / "all", group=group)
    assert all(other[f"t{i}"].full_tensor().equal(whole) for i, whole in enumerate(wholes))
    assert "group" in str(failure("unsupported", sd.save, state, path / "alone.pt"))
    summed = DTensor.from_local(torch.ones(2), mesh, [Partial(), Replicate()])
    failure("unsupported", sd.save, {"sum": summed}, path / "sum", group=group)
    sd.Channel.stored(path / "channel").publish(state, 1, group=group)
    published = sd.Channel.stored(path / "channel").subscribe().update()[1]
    assert sd.compare(published, path / "all", rtol=0, atol=0)


def test_parts_and_replicas_are_written_once(tmp_path):
    run(parts_and_replicas, 4, tmp_path, tmp_path)


def one_rank_fails(path):
    folder, state, is_odd = folder_at(path), new_state(), dist.get_rank() == 1
    folder.save(1, state)
    step(state, 0)
    bad = state | {"x": object() if is_odd else 1}
    assert "object" in str(failure("unsupported", folder.save, 2, bad))
    failure("unsupported", lambda: folder.save_async(2, bad).result())
    failure("invalid_argument", folder.save, 2 + is_odd, state)
    before = state["model"][0].weight.full_tensor()
    failure("mismatch", folder.restore, state | ({"x": torch.ones(1)} if is_odd else {}))
    assert state["model"][0].weight.full_tensor().equal(before) and state["optimizer"].state
    assert folder.steps() == [1]

    folder.save(2, state)
    if is_odd:
        (file,) = path.glob("step-000000002/__1_*")
        data = bytearray(file.read_bytes())
        data[data.index(before[5:].detach().numpy().tobytes())] ^= 1
        file.write_bytes(data)
    dist.barrier()
    with pytest.warns(sd.NoteWarning, match="passed over"):
        assert folder.restore(state) == 1
    if is_odd:
        os._exit(0)
    assert "another rank" in str(failure("io", folder.save, 3, state))
    os._exit(0)


def test_a_failure_on_one_rank_raises_on_all(tmp_path):
    assert ended(start(one_rank_fails, 2, tmp_path, tmp_path / "run")) == [0, 0]


def reads_its_part(url):
    whole, mesh = torch.arange(4e6).view(2000, -1), mesh_of("cpu", (2,))
    folder_at(url).save(1, {"w": distribute_tensor(whole, mesh, [Shard(0)])})
    folder_at(url).restore(state := {"w": distribute_tensor(whole * 0, mesh, [Shard(0)])})
    assert state["w"].full_tensor().equal(whole)


def test_ranks_read_only_their_parts_from_a_bucket(s3, tmp_path):
    run(reads_its_part, 2, tmp_path, "s3://b/run")
    assert 16e6 < s3.sent() < 1.4 * 16e6
