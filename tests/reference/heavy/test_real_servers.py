"""MinIO, which checks signatures and conditions, and a repository on huggingface.co."""

import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import botocore
import pytest
import torch
from huggingface_hub import hf_hub_download
from package_checks import failure

import statedict as sd

MINIO = Path(__file__).parents[3] / ".deps/minio/bin/minio"


@pytest.fixture
def bucket(no_accounts, tmp_path):
    if not MINIO.exists():
        pytest.skip("MinIO is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    settings = {"AWS_ENDPOINT_URL": f"http://{address}", "AWS_EC2_METADATA_DISABLED": "true"}
    settings |= dict.fromkeys(["AWS_ACCESS_KEY_ID", "MINIO_ROOT_USER"], "madeup")
    settings |= dict.fromkeys(["AWS_SECRET_ACCESS_KEY", "MINIO_ROOT_PASSWORD"], "made-up-secret")
    for name, value in (settings | {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}).items():
        no_accounts.setenv(name, value)
    with subprocess.Popen(
        [MINIO, "server", "--quiet", "--address", address, tmp_path / "data"]
    ) as server:
        try:
            made = boto3.resource("s3", endpoint_url=f"http://{address}").Bucket("runs")
            for _ in range(100):
                try:
                    made.create()
                    break
                except (botocore.exceptions.ClientError, botocore.exceptions.ConnectionError):
                    time.sleep(0.2)
            yield made
        finally:
            server.kill()


def test_minio_takes_our_signatures_parts_and_conditions(bucket, no_accounts, tmp_path):
    model = {name: torch.randn(3_000_000) for name in "abc"}
    sd.save(model, "s3://runs/a b+é/m.pt")
    bucket.download_file("a b+é/m.pt", tmp_path / "m.pt")
    torch.testing.assert_close(torch.load(tmp_path / "m.pt"), model)
    torch.testing.assert_close(sd.load("s3://runs/a b+é"), model)

    def save(number):
        tensors = {name: torch.full_like(tensor, number) for name, tensor in model.items()}
        return sd.save(tensors, "s3://runs/shards/", max_shard_size=1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save, range(8)))
    assert len(torch.cat(list(sd.load("s3://runs/shards").values())).unique()) == 1
    assert len(list(bucket.objects.filter(Prefix="shards/"))) == 4
    assert not list(bucket.multipart_uploads.all())
    no_accounts.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "SignatureDoesNotMatch" in str(failure("io", sd.open, "s3://runs/a b+é/m.pt"))


def test_a_repository_on_the_hub(statedict, monkeypatch, tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    downloaded = hf_hub_download(name, "model.safetensors")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    assert "all equal" in statedict("diff", f"hf://{name}", downloaded, "--include", r"layer\.0\.")
