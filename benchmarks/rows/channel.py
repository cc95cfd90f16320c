"""Sending live weights, in steady state. Our side and the floors are contenders/channel.cpp."""

import tempfile
import time
from statistics import median

from contender import Result, measure
from harness import Floor, Peer, Row, cpp, python

# Four float32 linear layers of this width.
WIDTHS = {"1mb": "256", "100mb": "2500"}
SIDES = ("threads", "processes")


def torch_save_and_load(width: str) -> Result:
    """Both halves run in one process, so the peer pays nothing for signalling."""
    import torch

    learner, actor = (
        torch.nn.Sequential(*(torch.nn.Linear(int(width), int(width)) for _ in range(4)))
        for _ in range(2)
    )
    times = []

    def rounds() -> None:
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            for _ in range(5 if int(width) > 1000 else 100):
                start = time.perf_counter()
                torch.save(learner.state_dict(), f"{folder}/weights.pt")
                actor.load_state_dict(torch.load(f"{folder}/weights.pt"))
                times.append(time.perf_counter() - start)

    result = measure(rounds)
    result.seconds = median(times)
    return result


ROWS = [
    Row(
        f"channel-{sides}-{size}",
        f"{size[:-2]} MB from publish to applied, between {sides}",
        cpp("channel", "publish", width, sides),
        [
            Peer("torch.save, torch.load", python(torch_save_and_load, width)),
            Floor("one memcpy", cpp("channel", "one-copy", width), within=3),
            Floor("memcpy on each side", cpp("channel", "two-copies", width, sides)),
        ],
    )
    for sides in SIDES
    for size, width in WIDTHS.items()
] + [
    Row(
        f"channel-{sides}-poll",
        f"a poll that finds nothing, between {sides}",
        cpp("channel", "poll", WIDTHS["1mb"], sides),
        [],
        time_limit=100e-9,
    )
    for sides in SIDES
]
