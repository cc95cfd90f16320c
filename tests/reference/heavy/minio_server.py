"""The fixture `bucket`: "runs" in a MinIO on loopback, which the environment then names."""

import socket
import subprocess
import time
from pathlib import Path

import boto3
import botocore
import pytest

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
