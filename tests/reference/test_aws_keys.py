"""Each source of AWS keys, against servers on loopback."""

import datetime
import json
import sys
import time
from urllib.parse import parse_qsl

import pytest
import torch
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from package_checks import failure
from servers import KEY, SECRET, Web

import statedict as sd

URL = "s3://b/m.pt"


def keys(token, seconds=3600):
    end = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds)
    found = {"AccessKeyId": KEY, "SecretAccessKey": SECRET, "Expiration": end.isoformat()}
    return found | {"Token": token, "SessionToken": token, "Version": 1}


def as_json(value):
    return 200, {}, json.dumps(value).encode()


def as_xml(value):
    return 200, {}, "".join(f"<{key}>{text}</{key}>" for key, text in value.items()).encode()


@pytest.fixture
def source(s3, no_accounts, tmp_path):
    """A server of keys. The bucket takes only those with its token."""
    sd.save({"w": torch.ones(2)}, URL)
    no_accounts.delenv("AWS_ACCESS_KEY_ID")
    no_accounts.delenv("AWS_SECRET_ACCESS_KEY")
    no_accounts.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    s3.token = "token"
    with Web() as server:
        no_accounts.setenv("AWS_ENDPOINT_URL_STS", server.url)
        yield server


def can_read():
    return sd.load(URL)["w"].tolist() == [1, 1]


def test_a_process_gives_keys(source, tmp_path):
    (script := tmp_path / "print keys.py").write_text(f"print({json.dumps(keys('token'))!r})")
    (tmp_path / "config").write_text(f'[default]\ncredential_process = {sys.executable} "{script}"')
    assert can_read()
    (tmp_path / "config").write_text(f"[default]\ncredential_process = echo {SECRET}")
    said = str(failure("io", sd.open, URL))
    assert "credential_process" in said and SECRET not in said


def test_a_web_identity_gives_keys(source, no_accounts, tmp_path):
    (tmp_path / "jwt").write_text("made.up+jwt\n")
    no_accounts.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "jwt"))
    no_accounts.setenv("AWS_ROLE_ARN", "arn:aws:iam::1:role/r")
    source.fault = lambda request: as_xml(keys("token"))
    assert can_read() and can_read()
    (request,) = source.log
    form = dict(parse_qsl(request.body.decode()))
    assert (form["Action"], form["WebIdentityToken"]) == (
        "AssumeRoleWithWebIdentity",
        "made.up+jwt",
    )


def test_a_role_is_assumed_with_its_sources_keys(source, tmp_path):
    (tmp_path / "config").write_text(
        "[default]\nrole_arn = arn:aws:iam::1:role/r\nsource_profile = own\nexternal_id = x\n"
        "[profile own]\naws_access_key_id = OWN\naws_secret_access_key = own-secret\n"
    )
    source.fault = lambda request: as_xml(keys("token"))
    assert can_read()
    (request,) = source.log
    given = request.headers["authorization"]
    names = given.split("SignedHeaders=")[1].split(",")[0].split(";")
    theirs = AWSRequest("POST", source.url, {n: request.headers[n] for n in names}, request.body)
    theirs.context["timestamp"] = request.headers["x-amz-date"]
    auth = SigV4Auth(Credentials("OWN", "own-secret"), "sts", "us-east-1")
    assert given.endswith(
        auth.signature(auth.string_to_sign(theirs, auth.canonical_request(theirs)), theirs)
    )
    assert b"ExternalId=x" in request.body


def test_a_containers_keys_are_renewed_before_they_expire(source, s3, no_accounts):
    no_accounts.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{source.url}/keys")
    no_accounts.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN", "pass")
    source.fault = lambda request: as_json(keys(s3.token, 4))
    file = sd.open(URL)
    s3.token = "second"
    time.sleep(3.1)
    assert can_read() and sd.load(file)["w"].tolist() == [1, 1]
    assert [request.headers["authorization"] for request in source.log] == ["pass", "pass"]


def test_an_instance_gives_keys_unless_that_is_disabled(source, no_accounts):
    no_accounts.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", source.url)

    def answer(request):
        if request.method == "PUT":
            return 200, {}, b"ticket"
        if request.headers.get("x-aws-ec2-metadata-token") != "ticket":
            return 401, {}, b""
        return as_json(keys("token")) if request.path.endswith("/r") else (200, {}, b"r")

    source.fault = answer
    failure("io", sd.open, URL)
    assert not source.log
    no_accounts.setenv("AWS_EC2_METADATA_DISABLED", "false")
    assert can_read()


@pytest.mark.parametrize(
    ("setting", "kind"),
    [
        ("sso_session = s", "unsupported"),
        ("role_arn = r\nsource_profile = default", "invalid_argument"),
    ],
)
def test_a_profile_that_leads_to_no_keys_is_named(source, tmp_path, setting, kind):
    (tmp_path / "config").write_text(f"[default]\n{setting}\n")
    assert "profile" in str(failure(kind, sd.open, URL))
