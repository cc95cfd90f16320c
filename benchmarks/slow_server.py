"""Serves the inputs on loopback as a distant bucket would: late, and slowly on each connection."""

import functools
import os
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import INPUTS

DELAY, BYTES_A_SECOND, STEP = 0.03, 25e6, 2**19
ANSWERS: list[int] = []
"""The bytes of each answer so far."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        time.sleep(DELAY)
        with open(INPUTS / os.path.basename(self.path), "rb") as file:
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
            start = time.perf_counter()
            for at in range(begin, end, STEP):
                count = min(STEP, end - at)
                time.sleep(
                    max(start + (at + count - begin) / BYTES_A_SECOND - time.perf_counter(), 0)
                )
                self.connection.sendfile(file, at, count)

    do_HEAD = do_GET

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
