"""MinIO, which checks signatures and conditions, and a repository on huggingface.co."""

from concurrent.futures import ThreadPoolExecutor

import torch
from huggingface_hub import hf_hub_download
from minio_server import bucket  # noqa: F401
from package_checks import failure

import statedict as sd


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
