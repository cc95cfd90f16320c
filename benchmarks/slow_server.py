"""A distant bucket on loopback: late, and slow on each connection, in both directions.

It serves the inputs under any bucket's name, and the bucket "up" holds what is uploaded.
"""

import functools
import os
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from harness import INPUTS

DELAY, BYTES_A_SECOND, STEP = 0.03, 25e6, 2**18
ANSWERS: list[int] = []
"""The bytes of each answer so far."""
UPLOADS = INPUTS / "saved-uploads"
PART_SIZE = 8 << 20
"""That of statedict's parts, by which each is written to its place."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def begin(self) -> tuple[Path, dict[str, list[str]]]:
        time.sleep(DELAY)
        self.start, url = time.perf_counter(), urlsplit(self.path)
        folder = UPLOADS if url.path.startswith("/up") else INPUTS
        return folder / os.path.basename(url.path), parse_qs(url.query, keep_blank_values=True)

    def pace(self, moved: int) -> None:
        time.sleep(max(self.start + moved / BYTES_A_SECOND - time.perf_counter(), 0))

    def answer(self, status: int, body: bytes = b"") -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        path, query = self.begin()
        if "list-type" in query or not path.is_file():
            return self.answer(200 if "list-type" in query else 404)
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("range", "bytes=0-"))
            assert asked
            begin, end = int(asked[1]), min(int(asked[2] or size) + 1, size)
            self.send_response(206 if "range" in self.headers else 200)
            self.send_header("Content-Range", f"bytes {begin}-{end - 1}/{size}")
            self.send_header("Content-Length", str(end - begin))
            self.send_header("ETag", '"1"')
            self.end_headers()
            if self.command == "HEAD":
                return
            ANSWERS.append(end - begin)
            for at in range(begin, end, STEP):
                count = min(STEP, end - at)
                self.pace(at + count - begin)
                self.connection.sendfile(file, at, count)

    do_HEAD = do_GET

    def do_PUT(self) -> None:
        path, query = self.begin()
        UPLOADS.mkdir(exist_ok=True)
        size, part = int(self.headers["content-length"]), int(query.get("partNumber", ["1"])[0])
        file = os.open(path, os.O_WRONLY | os.O_CREAT | (0 if query else os.O_TRUNC))
        for at in range(0, size, STEP):
            data = self.rfile.read(min(STEP, size - at))
            os.pwrite(file, data, (part - 1) * PART_SIZE + at)
            self.pace(at + len(data))
        os.close(file)
        self.answer(200)

    def do_POST(self) -> None:
        self.begin()
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.answer(200, b"<UploadId>1</UploadId></CompleteMultipartUploadResult>")

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


@functools.cache
def _start() -> str:
    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


class Address(os.PathLike[str]):
    """An argument for a contender: the server's URL, or a file's. It starts the server."""

    def __init__(self, file: os.PathLike[str] | None = None) -> None:
        self._file = file

    def __fspath__(self) -> str:
        return _start() + (f"/{os.path.basename(self._file)}" if self._file else "")


def traffic() -> tuple[int, int]:
    """The requests and the bytes since the last call."""
    counts = len(ANSWERS), sum(ANSWERS)
    ANSWERS.clear()
    return counts
