"""Reading through slow_server.py. Our side is contenders/remote/remote.cpp."""

import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from contender import Result, measure
from harness import BUILD, MIB, Peer, Row, cpp, process, python
from inputs import llama
from slow_server import Address, traffic

sys.path.insert(0, str(BUILD / "python"))
PT, SAFETENSORS = llama("pt"), llama("safetensors")


def download_and_load(download: Callable[[str], object]) -> Result:
    import torch

    def job() -> Any:
        download(file.name)
        return torch.load(file.name)

    with tempfile.NamedTemporaryFile() as file:
        return measure(job)


def one_connection(url: str) -> Result:
    import urllib.request

    return download_and_load(lambda path: urllib.request.urlretrieve(url, path))


def boto3_download(endpoint: str, url: str) -> Result:
    import boto3

    keys = {"aws_access_key_id": "made-up", "aws_secret_access_key": "made-up"}
    client = boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys)
    return download_and_load(lambda path: client.download_file("b", os.path.basename(url), path))


def one_rank(url: str) -> Result:
    import statedict

    def job() -> None:
        file = statedict.open(url, verify_checksums=False)
        rules = [
            statedict.transform.slice(
                f"^{entry.name}$", 0, entry.shape[0] // 4, entry.shape[0] // 2
            )
            for entry in file.entries()
        ]
        statedict.load(file, transforms=rules, verify_checksums=False)

    import torch  # noqa: F401

    return measure(job)


def traffic_within(
    most_requests: int | None, most_bytes: Callable[[], float]
) -> Callable[[], tuple[str, bool]]:
    def judge() -> tuple[str, bool]:
        requests, size = traffic()
        target = f"{most_bytes() / MIB:.0f} MiB" + (f" in {most_requests}" if most_requests else "")
        is_met = size <= most_bytes() and requests <= (most_requests or requests)
        return f"{size / MIB:.2f} MiB in {requests} requests, against {target}", is_met

    return judge


def forget_traffic() -> None:
    traffic()


ROWS = [
    Row(
        "remote-load",
        "a 1 GB .pt from a bucket 30 ms away, at 25 MB/s for each connection",
        cpp("remote", "load", Address(), f"s3://b/{PT.name}", PT),
        [
            Peer("one connection, torch.load", python(one_connection, Address(PT)), speedup=8),
            Peer("boto3, torch.load", python(boto3_download, Address(), Address(PT)), speedup=1),
        ],
        page_cache=2**31,
    ),
    *(
        Row(
            f"remote-inspect-{file.name.partition('.')[2]}",
            "statedict inspect of a 1 GB file there, the whole process",
            process(BUILD / "statedict", "inspect", Address(file)),
            [],
            before_each=forget_traffic,
            other_target=traffic_within(5, lambda: 2 * MIB),
        )
        for file in (PT, SAFETENSORS)
    ),
    Row(
        "remote-rank",
        "one of four ranks' rows of that .pt, checksums off",
        python(one_rank, Address(PT)),
        [],
        before_each=forget_traffic,
        other_target=traffic_within(None, lambda: 0.3 * PT.size()),
    ),
]
