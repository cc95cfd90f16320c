"""Reading from S3 and saving to it. heavy/test_real_servers.py has a real server."""

import json
import signal
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import trustme
from package_checks import failure
from servers import KEY, S3, SECRET

import statedict as sd

LARGE = {"w": torch.arange(5e6)}  # It takes three parts.
DENIED = 403, {}, b"<Error><Code>AccessDenied</Code></Error>"


def version(number):
    return {name: torch.full([100], float(number)) for name in "abc"}


def version_at(url):
    (number,) = torch.cat(list(sd.load(url).values())).unique().tolist()
    return number


def writes_index(request):
    return request.method == "PUT" and "index" in request.path


def completes(request):
    return request.method == "POST" and "uploadId" in request.query


def lose_one_answer(s3, is_hit, reply=(500, {}, b""), meanwhile=lambda: None, lands=True):
    def fault(request):
        if not is_hit(request):
            return None
        s3.fault = lambda request: None
        if lands:
            s3.answer(request)
        s3.lock.release()
        try:
            meanwhile()
        finally:
            s3.lock.acquire()
        return reply

    s3.fault = fault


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
    assert "no keys were found" in str(failure("io", sd.open, url))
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
    no_accounts.delenv("AWS_PROFILE")
    (tmp_path / "home/.aws/credentials").unlink()
    for section in ("default", "profile default"):
        (tmp_path / "home/.aws/config").write_text(f"[{section}]\n{keys}\n")
        assert version_at(url) == 1


def test_shards_and_files_replace_each_other_and_leave_nothing(s3):
    url = "s3://b/run/model.safetensors"
    for number, size in enumerate([400, 400, 400, 0, 800, 400, 0]):
        files = sd.save(version(number), url, max_shard_size=size)
        assert sorted(f"s3://b/{key}" for key in s3.files) == sorted(files)
        assert version_at(url) == version_at("s3://b/run") == number
        assert "exists" in str(failure("io", sd.save, LARGE, url, overwrite=False))


@pytest.mark.filterwarnings("ignore:.*no index names these shards")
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


@pytest.mark.parametrize("reply", [(500, {}, b""), "reset"])
@pytest.mark.parametrize("others", [[400], [0], [400, 400]])
@pytest.mark.filterwarnings("ignore:no index names these shards")
def test_an_index_that_landed_and_was_replaced_is_not_written_again(s3, reply, others):
    sd.save(version(1), url := "s3://b/m.pt", max_shard_size=400)
    saved = []

    def save_others():
        saved.extend(sd.save(version(3), url, max_shard_size=size) for size in others)

    lose_one_answer(s3, writes_index, reply, save_others)
    with pytest.warns(sd.NoteWarning, match="has replaced this one"):
        sd.save(version(2), url, max_shard_size=400)
    assert version_at(url) == 3
    assert sorted(f"s3://b/{key}" for key in s3.files) == sorted(saved[-1])


@pytest.mark.parametrize("reply", [(500, {}, b""), "reset"])
def test_an_index_is_not_written_again_while_its_shards_are_still_to_be_removed(s3, reply):
    def save_and_leave_the_shards():
        before = dict(s3.files)
        sd.save(version(3), url, max_shard_size=400)
        s3.files = before | s3.files

    url = "s3://b/m.pt"
    lose_one_answer(s3, writes_index, reply, save_and_leave_the_shards)
    with pytest.warns(sd.NoteWarning, match="has replaced this one"):
        sd.save(version(2), url, max_shard_size=400)
    assert version_at(url) == 3 and len(s3.files) == 4


@pytest.mark.filterwarnings("ignore:.*has replaced this one")
@pytest.mark.parametrize(("lands", "winner"), [(False, 2), (True, 3)])
@pytest.mark.filterwarnings("ignore:no index names these shards")
def test_an_index_is_written_again_only_if_its_shards_are_there(s3, lands, winner):
    def save_another():
        sd.save(version(3), url, max_shard_size=400)

    url = "s3://b/m.pt"
    lose_one_answer(s3, writes_index, None, save_another, lands)  # As a proxy repeats a request.
    sd.save(version(2), url, max_shard_size=400)
    assert version_at(url) == winner and len(s3.files) == 4


@pytest.mark.parametrize("attempts", ["1", "3"])
@pytest.mark.parametrize(
    ("model", "size", "is_hit"),
    [
        (version(1), 0, lambda r: r.method == "PUT"),
        (version(1), 400, lambda r: r.method == "PUT"),
        (LARGE, 0, completes),
    ],
)
def test_a_write_whose_answer_is_lost_has_succeeded(s3, no_accounts, model, size, is_hit, attempts):
    no_accounts.setenv("STATEDICT_ATTEMPTS", attempts)
    lose_one_answer(s3, is_hit)
    files = sd.save(model, "s3://b/m.pt", max_shard_size=size, overwrite=False)
    assert sorted(f"s3://b/{key}" for key in s3.files) == sorted(files) and not s3.uploads


def test_the_object_of_another_save_is_not_taken_for_a_lost_write(s3):
    url = "s3://b/m.pt"
    lose_one_answer(s3, completes, meanwhile=lambda: sd.save(version(3), url), lands=False)
    assert "exists" in str(failure("io", sd.save, LARGE, url, overwrite=False))
    assert version_at(url) == 3 and not s3.uploads


def test_completing_an_upload_may_take_long(s3, no_accounts):
    def slowly():
        for _ in range(8):
            yield b" "
            time.sleep(0.5)
        (request,) = filter(completes, s3.log)
        s3.answer(request)
        yield b"<CompleteMultipartUploadResult/>"

    no_accounts.setenv("STATEDICT_TIMEOUT", "1")
    no_accounts.setenv("STATEDICT_ATTEMPTS", "1")
    sd.save(version(1), "s3://b/m.pt")
    s3.fault = lambda request: (200, {}, slowly) if completes(request) else None
    sd.save({"w": LARGE["w"][: 2**21]}, "s3://b/m.pt")
    assert len(s3.files["m.pt"]) > 2**23


@pytest.mark.parametrize(
    ("number", "is_hit", "may_abort"),
    [
        (signal.SIGINT, lambda r: "partNumber" in r.query, True),
        (signal.SIGTERM, lambda r: r.query.get("partNumber") == "3", True),
        (signal.SIGTERM, completes, True),
        (signal.SIGTERM, completes, False),
    ],
)
def test_a_signal_aborts_the_commands_upload(statedict, s3, tmp_path, number, is_hit, may_abort):
    def hang():
        is_hanging.set()
        has_ended.wait(60)
        yield b""

    def fault(request):
        if is_hit(request):
            return 200, {}, hang
        return DENIED if request.method == "DELETE" and not may_abort else None

    is_hanging, has_ended, s3.fault = threading.Event(), threading.Event(), fault
    sd.save(version(1) | LARGE, source := tmp_path / "m.pt")
    words = [statedict.path, "convert", source, "s3://b/m.pt", "--max-shard-size", "1200"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            assert is_hanging.wait(30)
            process.send_signal(number)
            said = process.communicate(timeout=15)[1]
        finally:
            process.kill()
            has_ended.set()
    assert process.returncode == -number
    assert bool(s3.uploads) == bool(s3.files) == ("could not be aborted" in said) != may_abort


def test_an_abort_that_fails_is_told(s3):
    s3.fault = lambda r: DENIED if r.method in ("PUT", "DELETE") else None
    assert "could not be aborted" in str(failure("io", sd.save, LARGE, "s3://b/m.pt"))


def test_what_hides_the_new_save_must_go_and_old_shards_need_not(s3):
    s3.fault = lambda request: DENIED if request.method == "DELETE" else None
    for url, old, new in [("s3://b/a/m.pt", 0, 400), ("s3://b/b/m.pt", 400, 0)]:
        sd.save(version(1), url, max_shard_size=old)
        assert "hides it" in str(failure("io", sd.save, version(2), url, max_shard_size=new))
    sd.save(version(1), url := "s3://b/c/m.pt", max_shard_size=400)
    with pytest.warns(sd.NoteWarning, match="old shards"):
        sd.save(version(2), url, max_shard_size=400)
    assert version_at(url) == 2


def test_keys_that_only_write_cannot_replace_shards(s3):
    s3.fault = lambda request: DENIED if request.method in ("GET", "HEAD") else None
    sd.save(version(1), url := "s3://b/m.pt", max_shard_size=400)
    before = dict(s3.files)
    assert "read access" in str(failure("io", sd.save, version(2), url, max_shard_size=400))
    assert s3.files == before and sum(map(writes_index, s3.log)) == 2


def test_keys_that_only_write_remove_a_file_that_would_hide_their_shards(s3):
    s3.fault = lambda request: DENIED if request.method in ("GET", "HEAD") else None
    sd.save(version(1), url := "s3://b/m.pt")
    options = {"max_shard_size": 400, "overwrite": False}
    assert "--force" in str(failure("io", sd.save, version(2), url, **options))
    assert list(s3.files) == ["m.pt"]
    sd.save(version(2), url, max_shard_size=400)
    s3.fault = lambda request: None
    assert version_at(url) == 2


def test_a_file_that_may_not_be_read_is_not_absent(s3):
    sd.save(version(1), url := "s3://b/run/m.pt", max_shard_size=400)
    s3.files["run/m.pt"] = sd.to_bytes(version(2))
    s3.fault = lambda request: DENIED if request.path == "b/run/m.pt" else None
    assert "AccessDenied" in str(failure("io", sd.open, url))


def test_keys_that_may_not_list_open_a_model_by_its_name(s3, no_accounts):
    no_accounts.setenv("AWS_CONFIG_FILE", "/dev/null")
    sd.save(version(1), url := "s3://b/model.safetensors")
    s3.fault = lambda request: None if request.path[2:] in s3.files else DENIED
    assert version_at(url) == 1


@pytest.mark.parametrize("url", ["s3://b//a//run/", "s3://b/a/./run//model.safetensors"])
def test_a_key_is_read_as_a_path_is(s3, url):
    sd.save(version(1), url, max_shard_size=400)
    assert version_at(url) == version_at("s3://b/a/run") == 1


def test_the_shards_of_a_killed_save_are_named(s3):
    url = "s3://b/run/m.pt"
    s3.files |= {"run/m-00001-of-00007.pt": b"left", "run/m-notes.pt": b"mine"}
    with pytest.warns(sd.NoteWarning, match="no index names.*: m-00001-of-00007.pt$"):
        sd.save(version(1), url, max_shard_size=400)


def test_a_folder_goes_from_bucket_to_bucket(statedict, s3):
    sd.save(version(1), "s3://b/in/model.safetensors")
    s3.files |= {"in/config.json": b'{"dtype": "float32"}', "in/merges.txt": b""}
    statedict("convert", "s3://b/in", "s3://b/out/", "--dtype", "float16")
    assert json.loads(s3.files["out/config.json"]) == {"dtype": "float16"}
    assert s3.files["out/merges.txt"] == b"" and version_at("s3://b/out/") == 1


def test_a_completion_that_is_cut_short_is_no_success(s3):
    s3.fault = lambda r: (200, {}, b'<?xml version="1.0"?>\n  ') if completes(r) else None
    assert "before the upload is complete" in str(failure("io", sd.save, LARGE, "s3://b/a.pt"))
    assert not s3.files
    assert not s3.uploads


def test_an_upload_that_is_damaged_on_the_way_is_sent_again(s3):
    def damage(request):
        if request.method == "PUT":
            request.body, s3.fault = request.body[::-1], lambda request: None

    s3.fault = damage
    sd.save(version(1), "s3://b/a.pt")
    assert version_at("s3://b/a.pt") == 1


def test_the_profiles_services_and_addressing_are_followed(s3, no_accounts, tmp_path):
    sd.save(version(1), "s3://b/a.pt")
    no_accounts.delenv("AWS_ENDPOINT_URL")
    no_accounts.setenv("AWS_CONFIG_FILE", str(config := tmp_path / "config"))
    url = s3.url.replace("127.0.0.1", "localhost")
    services = f"[services own]\ns3 =\n  endpoint_url = {url}\n"
    config.write_text(f"[default]\nendpoint_url = {s3.url}/other\nservices = own\n{services}")
    assert version_at("s3://b/a.pt") == 1
    config.write_text(f"[default]\nservices = own\ns3 =\n  addressing_style = virtual\n{services}")
    s3.fault = lambda request: s3.serve(request, s3.files.get(request.path))
    assert version_at("s3://b/a.pt") == 1
    assert s3.log[-1].headers["host"].startswith("b.localhost")


def test_a_bucket_is_verified_by_the_aws_bundle(no_accounts, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with S3(tls) as server:
        settings = {"ENDPOINT_URL": server.url, "ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET}
        for name, value in (settings | {"EC2_METADATA_DISABLED": "true"}).items():
            no_accounts.setenv(f"AWS_{name}", value)
        assert "certificate" in str(failure("io", sd.save, version(1), "s3://b/m.pt"))
        no_accounts.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        sd.save(version(1), "s3://b/m.pt")
        assert version_at("s3://b/m.pt") == 1


@pytest.mark.parametrize("name", ["m.pt", "m.safetensors", "m.gguf", "m.npz", "m.delta", "run"])
def test_what_is_too_large_to_keep_passes_through_despite_faults(s3, name):
    torch.manual_seed(0)
    state = {"a": torch.randn(3000, 3000), "b": torch.randn(7), "c": torch.randn(1000, 3000).t()}
    options = {"format": "pytorch-distributed"} if name == "run" else {}
    sd.save(state, url := f"s3://b/{name}", **options)
    size, cut = sum(map(len, s3.files.values())), []

    def cut_short(request):
        status, headers, body = s3.answer(request)
        if len(body) < 2**20 or len(cut) == 2:
            return None
        cut.append(request)
        return status, headers | {"Content-Length": len(body)}, body[: len(body) // 2]

    s3.fault = cut_short
    s3.log.clear()
    file = sd.open(url)
    assert sd.compare(sd.load(file), state, rtol=0, atol=0)
    assert len(cut) == 2 and s3.sent() < 1.2 * size
    sd.load_into(fresh := {key: value * 0 for key, value in state.items()}, file)
    assert sd.compare(fresh, state, rtol=0, atol=0) and sd.compare(url, state) and sd.verify(url)
    sd.save(sd.open(url), "s3://b/copy.safetensors", precision="float64")
    assert sd.compare("s3://b/copy.safetensors", state, rtol=0, atol=0)
