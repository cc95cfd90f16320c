"""An FSDP2 run in MinIO that is killed again and again."""

import os
import random
import signal
import threading
import time

import pytest
import torch
import torch.distributed as dist
from minio_server import bucket  # noqa: F401
from sharded_run import ended, new_state, run, start, step

import statedict as sd

STEPS, WIDTH = 150, 20_000


def train(url, log, death=None):
    """`death` is a rank, or None for all; how many saves it starts; and the seconds after that."""
    folder = sd.CheckpointFolder(url, keep=2, keep_best=("loss", "min"), group=dist.group.WORLD)
    state = new_state(width=WIDTH) | {"losses": []}
    first = folder.restore(state) or 0
    for number in range(first + 1, STEPS + 1):
        state["losses"].append(loss := step(state, number, noise=0.1))
        saving = folder.save_async(number, state, metrics={"loss": loss})
        if death and death[0] in (None, dist.get_rank()) and number == first + death[1]:

            def die(saving=saving):
                time.sleep(death[2])
                with (log / "deaths").open("a") as deaths:
                    print("between" if saving.done() else "saving", death[0], file=deaths)
                os.kill(os.getpid(), signal.SIGKILL)

            threading.Thread(target=die).start()
    saving.result()
    torch.save(state["losses"], log / f"{url[-1]}{dist.get_rank()}.pt")


def resume(url, layout, log):
    state = new_state(layout, 1, width=WIDTH) | {"losses": []}
    assert sd.CheckpointFolder(url, group=dist.group.WORLD).restore(state) == STEPS
    torch.save([step(state, number) for number in range(3)], log / "next.pt")


@pytest.mark.usefixtures("bucket")
def test_a_killed_run_ends_with_the_losses_of_an_unbroken_one(tmp_path):
    run(train, 2, tmp_path, "s3://runs/a", tmp_path)
    draw = random.Random(0)
    for _ in range(30):
        death = draw.choice([0, 1, None]), draw.randint(1, 4), draw.uniform(0, 0.06)
        codes = ended(start(train, 2, tmp_path, "s3://runs/b", tmp_path, death))
        assert -signal.SIGKILL in codes and None not in codes
    run(train, 2, tmp_path, "s3://runs/b", tmp_path)
    deaths = (tmp_path / "deaths").read_text().splitlines()
    assert deaths.count("saving 0") > 2 and deaths.count("saving 1") > 2
    for rank in "01":
        assert torch.load(tmp_path / f"a{rank}.pt") == torch.load(tmp_path / f"b{rank}.pt")
    assert sd.CheckpointFolder("s3://runs/b").steps() == sd.CheckpointFolder("s3://runs/a").steps()

    following = []
    for layout, size in [("fsdp", 2), ("fsdp", 1), ("fsdp", 3), ("tp", 2)]:
        run(resume, size, tmp_path, "s3://runs/b", layout, tmp_path)
        following.append(torch.load(tmp_path / "next.pt"))
        assert following[-1] == pytest.approx(following[0], rel=1e-3)
