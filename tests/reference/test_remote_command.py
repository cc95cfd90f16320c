"""The command between the Hub, a web server and a bucket. The sanitizers run these too."""

import pytest
import torch
from servers import KEY, S3, SECRET, Hub, Web
from test_lora import llama, trained

import statedict as sd

pytestmark = [pytest.mark.usefixtures("no_accounts"), pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def bucket(no_accounts):
    with S3() as server:
        no_accounts.setenv("AWS_ENDPOINT_URL", server.url)
        no_accounts.setenv("AWS_ACCESS_KEY_ID", KEY)
        no_accounts.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        no_accounts.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield server


@pytest.mark.parametrize("name", ["m.pt", "m.safetensors", "m.npz"])
def test_a_file_goes_from_a_busy_server_to_a_bucket(statedict, bucket, tmp_path, name):
    sd.save(state := {"a": torch.randn(600, 600), "b": torch.randn(7)}, tmp_path / name)
    with Web() as web:
        web.add(tmp_path)
        web.fault = lambda _: (503, {"Retry-After": "0.01"}, b"") if len(web.log) == 1 else None
        statedict("convert", f"{web.url}/{name}", "s3://b/run/m.pt", "--max-shard-size", "1MB")
    statedict("verify", "s3://b/run/m.pt")
    torch.testing.assert_close(dict(sd.load("s3://b/run/m.pt")), state, rtol=0, atol=0)


def test_a_model_on_the_hub_is_merged_into_a_bucket(statedict, bucket, no_accounts, tmp_path):
    (base := llama()).save_pretrained(tmp_path / "base", max_shard_size=20_000)
    merged = trained(base, tmp_path / "adapter").merge_and_unload().state_dict()
    with Web() as cdn, Hub(cdn) as hub:
        no_accounts.setenv("HF_ENDPOINT", hub.url)
        hub.commit(tmp_path / "base")
        statedict("convert", "hf://org/model", "s3://b/out/", "--merge-lora", tmp_path / "adapter")
    assert "out/config.json" in bucket.files
    torch.testing.assert_close(dict(sd.load("s3://b/out")), dict(merged))
