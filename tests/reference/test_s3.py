"""Reading from S3 and saving to it. heavy/test_real_servers.py has a real server."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from package_checks import failure
from servers import KEY, S3, SECRET

import statedict as sd

LARGE = {"w": torch.arange(5e6)}  # It takes three parts.


def version(number):
    return {name: torch.full([100], float(number)) for name in "abc"}


def version_at(url):
    (number,) = torch.cat(list(sd.load(url).values())).unique().tolist()
    return number


@pytest.fixture
def s3(no_accounts):
    with S3() as server:
        no_accounts.setenv("AWS_ENDPOINT_URL", server.url)
        no_accounts.setenv("AWS_ACCESS_KEY_ID", KEY)
        no_accounts.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        yield server


@pytest.mark.parametrize("folder", ["run", "a b/c+d", "é&<~'>", "100%20?x=#"])
def test_any_key_is_signed_as_botocore_signs_it(s3, folder):
    assert sd.save(LARGE, url := f"s3://b/{folder}/m.pt") == [url]
    assert list(s3.files) == [f"{folder}/m.pt"]
    assert sd.load(f"s3://b/{folder}")["w"].equal(LARGE["w"])


def test_keys_come_from_a_profile_or_not_at_all(statedict, s3, no_accounts, tmp_path):
    sd.save(version(1), url := "s3://b/m.pt")
    no_accounts.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    said = statedict.error("inspect", url)
    assert "SignatureDoesNotMatch" in said and KEY not in said
    no_accounts.delenv("AWS_ACCESS_KEY_ID")
    assert "no instance metadata" in str(failure("io", sd.open, url))
    s3.is_public = True
    assert version_at(url) == 1
    assert "no such bucket" in str(failure("io", sd.open, "s3://other/m.pt"))
    assert "no such object" in str(failure("io", sd.open, "s3://b/x.pt"))
    s3.is_public, s3.token, s3.region = False, "made-up-token", "eu-west-3"
    (tmp_path / "home/.aws").mkdir(parents=True)
    keys = (
        f"aws_access_key_id = {KEY}\naws_secret_access_key={SECRET}\naws_session_token = {s3.token}"
    )
    (tmp_path / "home/.aws/credentials").write_text(
        f"[default]\naws_access_key_id=x\n[p]\n{keys}\n"
    )
    no_accounts.setenv("AWS_PROFILE", "p")
    assert version_at(url) == 1


def test_shards_and_files_replace_each_other_and_leave_nothing(s3):
    url = "s3://b/run/model.safetensors"
    for number, size in enumerate([400, 400, 400, 0, 800, 400, 0]):
        files = sd.save(version(number), url, max_shard_size=size)
        assert sorted(f"s3://b/{key}" for key in s3.files) == sorted(files)
        assert version_at(url) == version_at("s3://b/run") == number
        assert "exists" in str(failure("io", sd.save, LARGE, url, overwrite=False))


def test_of_saves_at_once_one_wins_whole(s3):
    url = "s3://b/m.safetensors"
    with ThreadPoolExecutor(4) as pool:
        for sizes in [(400, 400, 400, 400)] * 4 + [(400, 0, 400, 0)] * 4:
            list(
                pool.map(
                    lambda n, size: sd.save(version(n), url, max_shard_size=size), range(4), sizes
                )
            )
            assert version_at(url) in range(4)
            assert 0 in sizes or len(s3.files) == 4


@pytest.mark.parametrize(
    ("is_hit", "reply"),
    [
        (lambda r: r.query.get("partNumber") == "2", (500, {}, b"")),
        (
            lambda r: r.method == "POST" and r.body,
            (200, {}, b"<Error><Code>InternalError</Code></Error>"),
        ),
        (lambda r: r.method == "PUT" and "00003" in r.path, (403, {}, b"")),
        (lambda r: r.method == "PUT" and "index" in r.path, (403, {}, b"")),
    ],
)
def test_a_failed_save_is_aborted_and_leaves_the_old_one(s3, is_hit, reply):
    sd.save(version(1), url := "s3://b/m.pt", max_shard_size=400)
    before = dict(s3.files)
    s3.fault = lambda request: reply if is_hit(request) else None
    failure("io", sd.save, LARGE | version(2), url, max_shard_size=400)
    assert s3.files == before and not s3.uploads


def test_an_index_whose_answer_is_lost_is_still_committed(s3):
    sd.save(version(1), url := "s3://b/m.pt", max_shard_size=400)

    def lose(request):
        if request.method == "PUT" and "index" in request.path and s3.answer(request)[0] == 200:
            return 500, {}, b""

    s3.fault = lose
    sd.save(version(2), url, max_shard_size=400)
    assert version_at(url) == 2 and len(s3.files) == 4


def test_a_folder_goes_from_bucket_to_bucket(statedict, s3):
    sd.save(version(1), "s3://b/in/model.safetensors")
    s3.files |= {"in/config.json": b'{"dtype": "float32"}', "in/merges.txt": b""}
    statedict("convert", "s3://b/in", "s3://b/out/", "--dtype", "float16")
    assert json.loads(s3.files["out/config.json"]) == {"dtype": "float16"}
    assert s3.files["out/merges.txt"] == b"" and version_at("s3://b/out/") == 1
