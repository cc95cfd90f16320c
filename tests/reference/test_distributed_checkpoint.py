"""`convert` consolidates what torch.distributed.checkpoint saved."""

import resource

import pytest
import torch
import torch.distributed.checkpoint as dcp


def test_three_ranks_become_what_pytorch_makes_of_them(statedict, build, tmp_path):
    folder = build / "fixtures" / "distributed" / "good" / "ranks"
    statedict("convert", folder, tmp_path / "ours.pt")
    ours = torch.load(tmp_path / "ours.pt")
    theirs = {"model": {name: torch.empty_like(t) for name, t in ours["model"].items()}}
    with pytest.warns(UserWarning, match="single process"):
        dcp.load(theirs, checkpoint_id=folder)
    assert len(ours["model"]) == 4
    torch.testing.assert_close(ours["model"], theirs["model"], rtol=0, atol=0)
    assert list(ours["optimizer"]["state"]) == [0]


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_tensor_may_be_larger_than_the_memory(statedict, tmp_path):
    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (160 << 20, 160 << 20))

    dcp.save({"w": torch.arange(3 << 23).reshape(3, -1)}, checkpoint_id=tmp_path / "in")
    statedict("convert", tmp_path / "in", tmp_path / "out.pt", preexec_fn=capped)
    assert torch.equal(torch.load(tmp_path / "out.pt")["w"].flatten(), torch.arange(3 << 23))
