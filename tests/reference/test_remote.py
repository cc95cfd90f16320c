"""Reading from web servers and from the Hub, through every fault."""

import gzip
import itertools
import os
import shutil
import signal
import ssl
import threading

import pytest
import torch
import trustme
from package_checks import failure
from servers import Hub, Web

import statedict as sd

pytestmark = pytest.mark.usefixtures("no_accounts")
MODEL = {
    f"layers.{i}.weight": torch.randn(512, 1024, generator=torch.manual_seed(i)) for i in range(4)
}


def assert_model(found, expected=MODEL):
    torch.testing.assert_close(dict(found), expected, rtol=0, atol=0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    for name in ("m.safetensors", "m.gguf", "m.npz", "sp ace+é.pt"):
        sd.save(
            MODEL, root / name, metadata={"general.architecture": "x"} if "gguf" in name else None
        )
    torch.save(MODEL, root / "m.pt")
    torch.save(MODEL, root / "legacy.pt", _use_new_zipfile_serialization=False)
    sd.save(MODEL, root / "shards", max_shard_size=2**22)
    (root / "shards/config.json").write_text('{"dtype": "float32"}')
    shutil.make_archive(root / "shards", "tar", root / "shards")
    (root / "m.pt.gz").write_bytes(gzip.compress((root / "m.pt").read_bytes(), 1))
    return root


@pytest.fixture
def web(folder):
    with Web() as server:
        server.add(folder)
        yield server


@pytest.mark.parametrize(
    "name",
    [
        "m.safetensors",
        "m.pt",
        "m.gguf",
        "m.npz",
        "legacy.pt",
        "m.pt.gz",
        "shards.tar",
        "sp ace+é.pt",
        "shards/model.safetensors",
    ],
)
def test_every_format_is_read_and_no_byte_twice(web, name):
    file = sd.open(f"{web.url}/{name}")
    assert_model(sd.load(file))
    assert_model(sd.load(file))
    ranges = sorted(
        (r.path, int(r.headers["range"][6:].split("-")[0]), r.sent) for r in web.log if r.sent > 99
    )
    assert all(a[0] != b[0] or a[1] + a[2] <= b[1] for a, b in itertools.pairwise(ranges))
    assert len(web.log) < 25


@pytest.mark.parametrize("name", ["m.safetensors", "m.pt"])
def test_only_what_is_needed_is_fetched(statedict, web, name):
    statedict("inspect", url := f"{web.url}/{name}")
    assert len(web.log) <= 2 and web.sent() < 2**19
    web.log.clear()
    found = sd.load(url, transforms=sd.transform.slice("", 0, 128, 256), verify_checksums=False)
    assert_model(found, {key: tensor[128:256] for key, tensor in MODEL.items()})
    assert web.sent() < 0.3 * len(web.files[name])


def cut(web, request):
    status, headers, body = web.answer(request)
    return status, headers | {"Content-Length": len(body)}, body[: len(body) // 2]


FAULTS = {
    "busy": lambda web, request: (429, {"Retry-After": "0.05"}, b""),
    "broken": lambda web, request: (503, {}, b"<html>"),
    "reset": lambda web, request: "reset",
    "cut": cut,
    "shorter range": lambda web, r: web.answer(
        type(r)("GET", r.target, {"range": "bytes=0-9"}, b"")
    ),
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_faults_are_retried_a_bounded_number_of_times(web, fault):
    failed = set()

    def once(request):
        key = request.headers["range"].split("-")[1]
        return None if key in failed else failed.add(key) or fault(web, request)

    web.fault = once
    assert_model(sd.load(url := f"{web.url}/m.pt"))
    web.fault = lambda request: fault(web, request)
    web.log.clear()
    assert "after 3 attempts" in str(failure("io", sd.load, url))
    assert len(web.log) <= 6


def test_a_stalled_server_times_out_and_a_wait_can_be_cancelled(web, no_accounts):
    file = sd.open(f"{web.url}/m.pt")
    web.fault = lambda request: "stall"
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        sd.load(file)
    no_accounts.setenv("STATEDICT_TIMEOUT", "1")
    no_accounts.setenv("STATEDICT_ATTEMPTS", "1")
    assert "Timeout" in str(failure("io", sd.open, f"{web.url}/m.pt"))
    web.fault = lambda request: None
    assert_model(sd.load(file))


@pytest.mark.parametrize("headers", [{}, {"Content-Length": None}])
def test_a_server_that_ignores_ranges_is_asked_once(web, headers):
    web.fault = lambda request: (200, headers, web.files["m.pt"])
    with pytest.warns(sd.NoteWarning, match="ignores ranges"):
        assert_model(sd.load(f"{web.url}/m.pt"))
    assert len(web.log) == 1


@pytest.mark.parametrize("kind", ["bare", "same size", "same version", "compressed", "moved"])
def test_a_page_in_answer_to_a_range_is_not_the_file(web, kind):
    data, url = web.files["m.safetensors"], f"{web.url}/m.safetensors"
    files = [sd.open(url, verify_checksums=False) for _ in range(3)]
    version = {"ETag": web.answer(web.log[0])[1]["ETag"]}
    page = {
        "bare": (200, {"Content-Length": None}, b"<html>" * 999),
        "same size": (200, {}, bytes(len(data))),
        "same version": (200, version | {"Content-Length": None}, b"<html>" * 999),
        "compressed": (200, version | {"Content-Encoding": "gzip"}, bytes(len(data))),
        "moved": (302, {"Location": "/page"}, b""),
    }[kind]
    pages = [page]
    web.fault = lambda r: (200, {}, b"") if r.path == "page" else pages and pages.pop()
    assert_model(sd.load(files[0]))
    pages += [page] * 99
    assert "something else than the file" in str(failure("io", sd.load, files[1]))
    web.fault = lambda request: (200, version, data)
    assert_model(sd.load(files[2]))


def test_a_signed_url_on_the_same_host_is_resolved_again(web):
    def sign(request):
        if request.path == "latest.pt":
            return 302, {"Location": f"/m.pt?sig={signature}"}, b""
        return None if request.query["sig"] == signature else (403, {}, b"")

    web.fault, signature = sign, "first"
    file = sd.open(f"{web.url}/latest.pt")
    signature = "second"
    assert_model(sd.load(file))


def test_a_replaced_file_is_an_error(web):
    file = sd.open(f"{web.url}/m.safetensors", verify_checksums=False)
    web.files["m.safetensors"] = web.files["m.safetensors"][:-4] + b"new!"
    assert "replaced" in str(failure("io", sd.load, file))
    del web.files["m.safetensors"]
    assert "removed" in str(failure("io", sd.load, file))


def test_an_answer_that_names_no_version_is_not_mixed_in(web):
    def without_etag(request):
        status, headers, body = web.answer(request)
        return status, headers | {"ETag": None}, bytes(len(body))

    file = sd.open(f"{web.url}/m.gguf")
    web.fault = without_etag
    assert "lacks the ETag" in str(failure("io", sd.load, file))


def test_a_file_that_the_server_refuses_is_not_absent(web):
    web.files["shards/model.safetensors"] = web.files["m.safetensors"]
    web.fault = lambda r: (401, {}, b"") if r.path == "shards/model.safetensors" else None
    assert "denied" in str(failure("io", sd.open, f"{web.url}/shards/model.safetensors"))


def test_limits_hold_against_lies(web):
    url, head = f"{web.url}/m.pt", web.files["m.pt"][:100]
    web.fault = lambda request: (206, {"Content-Range": f"bytes 0-99/{2**62}"}, head)
    failure("limit", sd.open, url)
    web.fault = lambda request: (206, {"Content-Range": "bytes 0-99/50"}, head)
    assert "more than" in str(failure("io", sd.open, url))
    web.fault = lambda request: (200, {"Content-Length": None}, head * 99)
    failure("limit", sd.open, url, limits={"expanded_bytes": 1000})
    web.fault = lambda request: (302, {"Location": "/m.pt"}, b"")
    assert "redirects" in str(failure("io", sd.open, url))


def test_nothing_in_a_remote_file_leads_elsewhere(web, folder):
    with Web() as other:
        for shard in (f"{other.url}/m.pt", str(folder / "m.pt"), "../m.pt"):
            web.files["a/x.index.json"] = f'{{"weight_map": {{"w": "{shard}"}}}}'.encode()
            with pytest.raises(sd.Error):
                sd.open(f"{web.url}/a/x.index.json")
        assert not other.log
    assert all(request.path.startswith("a/") for request in web.log)
    web.fault = lambda request: (302, {"Location": (folder / "m.pt").as_uri()}, b"")
    failure("invalid_argument", sd.open, f"{web.url}/m.pt")


def test_no_message_has_a_password_or_a_query(statedict, web, tmp_path):
    root = web.url.replace("//", "//me:secret@")
    assert "secret" not in statedict("inspect", f"{root}/m.pt?sig=secret")
    assert web.log[0].query == {"sig": "secret"} and "authorization" in web.log[0].headers
    assert "secret" not in statedict.error("inspect", f"{root}/absent.pt?sig=secret")
    assert "secret" not in statedict.error("convert", f"{root}/m.pt", f"{root}/o.pt?secret")
    url = f"{root}/m.pt?sig=secret"
    header = statedict("scaffold", url)
    assert "secret" not in header and "<statedict/remote.hpp>" in header
    assert f'sd::load(model, sd::remote::open("{web.url}/m.pt"));' in header
    for words in (["inspect", f"{root}/m.pt", url], ["inspect", url, f"--x={url}"], [url]):
        said = statedict.error(*words)
        assert "secret" not in said and f"{web.url}/m.pt" in said


def test_a_password_in_the_wrong_place_is_refused_and_not_shown(statedict, web, no_accounts):
    no_accounts.setenv("AWS_ENDPOINT_URL", web.url)
    no_accounts.setenv("HF_ENDPOINT", web.url)
    for url, hint in [
        (web.url.replace("//", "//127.0.0.1:secret/secret@"), "%2F"),
        (web.url.replace("//", "//127.0.0.1:secret?secret@"), "%3F"),
        ("s3://KEY:secret@b", "AWS_ACCESS_KEY_ID"),
        ("s3://KEY:secret/secret@b", "AWS_ACCESS_KEY_ID"),
        ("hf://me:secret@org/model", "HF_TOKEN"),
    ]:
        said = statedict.error("inspect", f"{url}/m.pt")
        assert hint in said and "secret" not in said
    said = str(failure("invalid_argument", sd.save, MODEL, "s3://KEY:secret@b/m.pt"))
    assert "secret" not in said and not web.log
    web.files["v@1/m.pt"] = web.files["m.pt"]
    assert "layers" in statedict("inspect", f"{web.url}/v@1/m.pt")
    # The user may be 127.0.0.1, with a password that starts as the port does.
    for rest in ("secret@host/m.pt", "secret@host"):
        said = statedict.error("inspect", f"{web.url}/{rest}")
        assert "secret" not in said and str(web.server_port) not in said


def test_tls_is_verified(folder, no_accounts, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with Web(tls) as web:
        web.add(folder)
        assert "certificate" in str(failure("io", sd.open, f"{web.url}/m.pt"))
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        no_accounts.setenv("CURL_CA_BUNDLE", str(tmp_path / "ca.pem"))
        assert_model(sd.load(f"{web.url}/m.pt"))


@pytest.fixture
def hub(folder, no_accounts):
    with Web() as cdn, Hub(cdn) as server:
        no_accounts.setenv("HF_ENDPOINT", server.url)
        server.commit(folder / "shards")
        server.commit(folder, "refs/pr/1")
        yield server


def test_a_repository_opens_by_folder_or_file(statedict, hub, tmp_path):
    assert_model(sd.load("hf://org/model@refs/pr/1/m.pt"))
    # The Hub is asked where the file is, and then for a range. Nothing is listed.
    assert [request.target.rpartition("/")[2] for request in hub.log] == ["m.pt"] * 2
    for url in ("hf://org/model/", "hf://org/model@refs%2Fpr%2F1/shards"):
        assert_model(sd.load(url))
    for number, url in enumerate(
        [
            "hf://org/model",
            f"{hub.cdn.url}/{hub.refs['main']}/model.safetensors?sig={hub.signature}",
        ]
    ):
        statedict("convert", url, f"{tmp_path}/{number}/", "--dtype", "float16")
        assert sd.load(tmp_path / f"{number}/config.json") == {"dtype": "float16"}


def test_one_commit_is_read_though_the_branch_moves_and_signatures_expire(hub, tmp_path):
    sd.save({key: -tensor for key, tensor in MODEL.items()}, tmp_path / "new", max_shard_size=2**22)
    hub.fault = lambda request: (len(hub.log) == 2 and hub.commit(tmp_path / "new")) and None
    file = sd.open("hf://org/model/model.safetensors.index.json")
    hub.signature = "second-signature"
    assert_model(sd.load(file))
    file = sd.open("hf://org/model")
    hub.cdn.fault = lambda request: (403, {}, b"")
    assert "signature" not in str(failure("io", sd.load, file))


def test_the_token_goes_only_to_the_endpoint(hub, no_accounts, tmp_path):
    (home := tmp_path / "home/.cache/huggingface").mkdir(parents=True)
    (home / "token").write_text("hf_madeup\n")
    sd.load("hf://org/model")
    assert {request.headers["authorization"] for request in hub.log} == {"Bearer hf_madeup"}
    assert not any("authorization" in request.headers for request in hub.cdn.log)
    assert [path.name for path in home.iterdir()] == ["token"]


def test_what_is_missing_is_named(hub):
    for url, words in [
        ("org/other", "private"),
        ("org/model@v9", "no such revision"),
        ("org/model/x.pt", "no such file"),
    ]:
        assert words in str(failure("io", sd.open, f"hf://{url}"))
    hub.fault = lambda request: (403, {"X-Error-Code": "GatedRepo"}, b"")
    assert "gated" in str(failure("io", sd.open, "hf://org/model/m.pt"))


@pytest.fixture
def cache(hub, folder, no_accounts, tmp_path):
    cache = tmp_path / "cache/models--org--model"
    shutil.copytree(folder / "shards", cache / "snapshots" / hub.refs["main"])
    (cache / "refs").mkdir()
    (cache / "refs/main").write_text(hub.refs["main"])
    no_accounts.setenv("HF_HUB_CACHE", str(cache.parent))
    return cache / "snapshots" / hub.refs["main"]


@pytest.mark.parametrize(("resets", "is_cached"), [(2, True), (3, False)])
def test_a_few_resets_do_not_make_the_hub_offline(hub, cache, no_accounts, resets, is_cached):
    no_accounts.setenv("STATEDICT_ATTEMPTS", "6")
    (cache.parent / "new").mkdir()
    sd.save(new := {"w": torch.ones(2)}, cache.parent / "new/model.safetensors")
    hub.commit(cache.parent / "new")
    for shard in [] if is_cached else cache.glob("*.safetensors"):
        shard.unlink()
    hub.fault = lambda request: "reset" if len(hub.log) <= resets else None
    assert_model(sd.load("hf://org/model"), new)


@pytest.mark.usefixtures("cache")
def test_the_cache_is_read_online_and_offline(hub, no_accounts):
    assert_model(sd.load("hf://org/model"))
    assert not hub.cdn.log
    hub.log.clear()
    hub.fault = lambda request: "reset"
    assert "HF_HUB_OFFLINE=1" in str(failure("io", sd.open, "hf://org/model"))
    with pytest.warns(sd.NoteWarning, match="cannot be reached"):
        assert_model(sd.load(f"hf://org/model@{hub.refs['main']}"))
    hub.log.clear()
    no_accounts.setenv("HF_HUB_OFFLINE", "1")
    assert_model(sd.load("hf://org/model"))
    assert "offline" in str(failure("io", sd.open, "hf://org/model/other.pt"))
    assert not hub.log


def test_a_url_that_is_signed_for_one_range_serves_no_other(hub):
    weights = {f"w{i}": torch.full([2**20], float(i)) for i in range(4)}
    hub.cdn.files[f"{hub.refs['main']}/big.pt"] = sd.to_bytes(weights)
    refused = []

    def sign(request):
        status, headers, body = hub.answer(request)
        if status == 302:
            headers["Location"] += "&for=" + request.headers.get("range", "any")
        return status, headers, body

    def check(request):
        if request.query["for"] in ("any", request.headers["range"]):
            return None
        refused.append(request)
        return 403, {}, b""

    hub.fault, hub.cdn.fault = sign, check
    torch.testing.assert_close(sd.load("hf://models/org/model/big.pt"), weights)
    assert not refused
    assert len(hub.log) == 2
