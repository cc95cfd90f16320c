"""A web server, a Hub and an S3 on loopback, with faults to order."""

import base64
import hashlib
import json
import re
import threading
import time
import zlib
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

KEY, SECRET = "MADEUPKEY", "made/up+secret"


def etag(data):
    return f'"{hashlib.md5(data).hexdigest()}"'


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes
    sent: int = 0

    def __post_init__(self):
        parts = urlsplit(self.target)
        self.path = unquote(parts.path)[1:]
        self.query = dict(parse_qsl(parts.query, keep_blank_values=True))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, body)
        with self.server.lock:
            self.server.log.append(request)
            reply = self.server.fault(request) or self.server.answer(request)
        if reply in ("reset", "stall"):
            time.sleep(5 * (reply == "stall"))
            self.close_connection = True
            return
        status, headers, body = reply
        if callable(body):
            return self.trickle(status, body())
        headers = {"Content-Length": len(body)} | headers
        self.close_connection = headers["Content-Length"] != len(body)
        self.send_response(status)
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            request.sent = len(body)
            self.wfile.write(body)

    def trickle(self, status, pieces):
        self.close_connection = True
        self.send_response(status)
        self.send_header("Connection", "close")
        self.end_headers()
        for piece in pieces:
            self.wfile.write(piece)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


class Web(ThreadingHTTPServer):
    """`fault(request)` may give another answer: (status, headers, body), "reset" or "stall".

    The body may be a generator function, whose pieces are sent as they come.
    """

    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        self.files, self.log, self.lock = {}, [], threading.RLock()
        self.fault = lambda request: None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.socket.close()

    def handle_error(self, *_):
        pass  # A client may hang up.

    def add(self, folder, prefix=""):
        for path in folder.rglob("*"):
            if path.is_file():
                self.files[prefix + str(path.relative_to(folder))] = path.read_bytes()

    def sent(self):
        return sum(request.sent for request in self.log)

    def serve(self, request, data):
        if data is None:
            return 404, {}, b"<Error><Code>NoSuchKey</Code></Error>"
        headers = {"ETag": etag(data[:4096] + data[-4096:] if len(data) > 2**20 else data)}
        if "range" not in request.headers:
            return 200, headers, data
        first, last = map(int, re.findall(r"\d+", request.headers["range"]))
        if not (part := data[first : last + 1]):
            return 416, {}, b""
        headers["Content-Range"] = f"bytes {first}-{first + len(part) - 1}/{len(data)}"
        return 206, headers, part

    def answer(self, request):
        return self.serve(request, self.files.get(request.path))


class Hub(Web):
    """It has the repository org/model, whose files lie on `cdn` under their commit."""

    def __init__(self, cdn):
        super().__init__()
        self.cdn, self.refs, self.signature = cdn, {}, "first-signature"
        cdn.fault = lambda r: None if r.query.get("sig") == self.signature else (403, {}, b"")

    def commit(self, folder, ref="main"):
        self.refs[ref] = commit = hashlib.sha1(str(len(self.cdn.files)).encode()).hexdigest()
        self.cdn.add(folder, f"{commit}/")
        return commit

    def answer(self, request):
        pattern = r"/(api/models/)?org/model/(?:resolve|tree)/([^/?]+)/?([^?]*).*"
        if not (match := re.fullmatch(pattern, request.target)):
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        commit, path = self.refs.get(unquote(match[2]), match[2]), unquote(match[3])
        names = [name[41:] for name in self.cdn.files if name.startswith(f"{commit}/")]
        if not names:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        headers = {"X-Repo-Commit": commit}
        if not match[1] and path in names:
            place = f"{self.cdn.url}/{commit}/{quote(path)}?sig={self.signature}"
            return 302, headers | {"Location": place}, b""
        start = f"{path}/" if path else ""
        inside = {name[len(start) :].split("/")[0] for name in names if name.startswith(start)}
        if not match[1] or not inside:
            return 404, headers | {"X-Error-Code": "EntryNotFound"}, b""
        at = int(request.query.get("cursor", 0))
        if at + 2 < len(inside):
            headers["Link"] = (
                f'<{self.url}{urlsplit(request.target).path}?cursor={at + 2}>; rel="next"'
            )
        page = [start + name for name in sorted(inside)[at : at + 2]]
        page = [{"path": name, "type": "file" if name in names else "directory"} for name in page]
        return 200, headers, json.dumps(page).encode()


class S3(Web):
    """It has one bucket, "b", and checks each signature against botocore's."""

    def __init__(self, tls=None):
        super().__init__(tls)
        self.uploads, self.region, self.token, self.is_public = {}, "us-east-1", None, False
        self.metadata = {}  # By key, or by upload.

    def is_signed(self, request):
        given = re.search(
            r"SignedHeaders=(\S+), Signature=(\w+)", request.headers.get("authorization", "")
        )
        if not given or request.headers.get("x-amz-security-token") != self.token:
            return not given and self.is_public
        headers = {name: request.headers[name] for name in given[1].split(";")}
        if any(name.startswith("x-amz-") and name not in headers for name in request.headers):
            return False
        # It is spelled anew from its meaning, as a real server does.
        url = f"{self.url}/{quote(request.path, safe='/~')}"
        theirs = AWSRequest(request.method, url, headers, params=request.query)
        theirs.context["timestamp"] = headers["x-amz-date"]
        auth = S3SigV4Auth(Credentials(KEY, SECRET), "s3", self.region)
        text = auth.string_to_sign(theirs, auth.canonical_request(theirs))
        return auth.signature(text, theirs) == given[2]

    def listing(self, query):
        start, at = query["prefix"], int(query.get("continuation-token", "0=").strip("="))
        keys = sorted(
            {
                re.match(f"{re.escape(start)}[^/]*/?", key)[0]
                for key in self.files
                if key.startswith(start)
            }
        )
        text = "<EncodingType>url</EncodingType>"
        for key in keys[at : at + 2]:
            text += ("<Prefix>{}</Prefix>" if key[-1] == "/" else "<Key>{}</Key>").format(
                quote_plus(key)
            )
        text += f"<IsTruncated>{str(at + 2 < len(keys)).lower()}</IsTruncated>"
        return 200, {}, f"{text}<NextContinuationToken>{at + 2}=</NextContinuationToken>".encode()

    def answer(self, request):
        if not self.is_signed(request):
            body = f"<Error><Code>SignatureDoesNotMatch</Code>{request.headers}</Error>"
            return 403, {"x-amz-bucket-region": self.region}, body.encode()
        bucket, _, key = request.path.partition("/")
        if bucket != "b":
            return 404, {}, b"<Error><Code>NoSuchBucket</Code></Error>"
        if not key:
            return self.listing(request.query)
        old = self.serve(Request("GET", "/", {}, b""), self.files.get(key))[1].get("ETag")
        if request.method in ("GET", "HEAD"):
            status, headers, body = self.serve(request, self.files.get(key))
            return status, headers | (self.metadata.get(key, {}) if old else {}), body
        upload = request.query.get("uploadId")
        if upload and upload not in self.uploads:
            return 404, {}, b"<Error><Code>NoSuchUpload</Code></Error>"
        metadata = {k: v for k, v in request.headers.items() if k.startswith("x-amz-meta-")}
        if (old and "if-none-match" in request.headers) or request.headers.get(
            "if-match", old
        ) != old:
            return 412, {}, b""
        checksum = base64.b64encode(zlib.crc32(request.body).to_bytes(4)).decode()
        if request.method == "PUT" and request.headers.get("x-amz-checksum-crc32") != checksum:
            return 400, {}, b"<Error><Code>BadDigest</Code></Error>"
        if "uploads" in request.query:
            self.uploads[name := f"id+{len(self.log)}"] = {}
            self.metadata[name] = metadata
            return 200, {}, f"<UploadId>{name}</UploadId>".encode()
        if request.method == "DELETE":
            self.uploads.pop(upload) if upload else self.files.pop(key, None)
        elif "partNumber" in request.query:
            self.uploads[upload][request.query["partNumber"]] = request.body
        elif upload:
            parts, numbers = (
                self.uploads.pop(upload),
                re.findall(r"Number>(\d+)", request.body.decode()),
            )
            self.files[key] = b"".join(parts[number] for number in numbers)
            self.metadata[key] = self.metadata.pop(upload)
            return 200, {}, b"<CompleteMultipartUploadResult></CompleteMultipartUploadResult>"
        else:
            self.files[key], self.metadata[key] = request.body, metadata
        return 200, {"ETag": '"part"'}, b""
